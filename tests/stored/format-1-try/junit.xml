<?xml version="1.0" encoding="utf-8"?>
<testsuites name="try" tests="1" failures="1" errors="0" time="4.9">
  <testsuite name="try" tests="1" failures="1" errors="0" time="4.9" skipped="0" timestamp="2026-12-26T20:58:47+00:00">
    <testcase classname="testbed.try" name="filesystem=ext4 setup=echo old &gt; config command=sh -c 'echo newer &gt; config; echo hello &gt; greeting'" time="4.4">
      <properties>
        <property name="filesystem" value="ext4" />
        <property name="setup" value="echo old &gt; config" />
        <property name="command" value="sh -c 'echo newer &gt; config; echo hello &gt; greeting'" />
      </properties>
      <failure message="fail: lost: 'config' was acknowledged as '6 bytes, digest 47a4c003233054ae, mode 644', but holds the older '4 bytes, digest 1db124671f2f36e1, mode 644'. `config` was written before the command exited, and was not synced" type="lost">v1 lost (and 1 more key): 'config' was acknowledged as '6 bytes, digest 47a4c003233054ae, mode 644', but holds the older '4 bytes, digest 1db124671f2f36e1, mode 644'. `config` was written before the command exited, and was not synced
  testbed inspect format-1-try v1</failure>
      <system-out>fail: lost; records: 2 unsynced, 2 unproven; states decided: 2 of 2</system-out>
    </testcase>
  </testsuite>
</testsuites>
