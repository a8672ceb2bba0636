<?xml version="1.0" encoding="utf-8"?>
<testsuites name="faults" tests="3" failures="3" errors="0" time="40.9">
  <testsuite name="faults" tests="3" failures="3" errors="0" time="40.9" skipped="0" timestamp="2026-12-26T20:53:39+00:00">
    <testcase classname="testbed.faults" name="filesystem=ext4 method=reset eio=0 seconds=0" time="17.5">
      <properties>
        <property name="filesystem" value="ext4" />
        <property name="method" value="reset" />
        <property name="eio" value="0" />
        <property name="seconds" value="0" />
      </properties>
      <failure message="fail: lost: 'a' was acknowledged as '1', but is missing. `log` was written before the ack of 'a', and was not synced" type="lost">trial 1 at the ack of 'a': lost
v1 lost: 'a' was acknowledged as '1', but is missing. `log` was written before the ack of 'a', and was not synced
  struck: at the ack of 'a', in trial 1 of 1
  testbed inspect format-1-faults v1</failure>
      <system-out>fail: lost; records: 1 unsynced; states decided: 1 trial</system-out>
    </testcase>
    <testcase classname="testbed.faults" name="filesystem=ext4 method=replay eio=0 seconds=1" time="4.3">
      <properties>
        <property name="filesystem" value="ext4" />
        <property name="method" value="replay" />
        <property name="eio" value="0" />
        <property name="seconds" value="1" />
      </properties>
      <failure message="fail: lost: 'a' was acknowledged as '1', but is missing. No single crash was seen to do this: the power goes a second time, while the filesystem or recover is repairing what the first left" type="lost">Second crashes covered the recovery of 1 of the 3 crash states, in 1 trace named recovery-N. The counts of states include theirs.
v2 lost: 'a' was acknowledged as '1', but is missing. No single crash was seen to do this: the power goes a second time, while the filesystem or recover is repairing what the first left
  testbed inspect format-1-faults v2</failure>
      <system-out>fail: lost; records: 1 fragile; states decided: 31 of 54</system-out>
    </testcase>
    <testcase classname="testbed.faults" name="filesystem=ext4 method=replay eio=1 seconds=0" time="5.6">
      <properties>
        <property name="filesystem" value="ext4" />
        <property name="method" value="replay" />
        <property name="eio" value="1" />
        <property name="seconds" value="0" />
      </properties>
      <failure message="fail: lost: 'a' was acknowledged as '1', but is missing. fdatasync of `log` failed with EIO, and 'a' was acknowledged all the same" type="lost">EIO struck a write after the begin of 'a', and run exited with status 0.
v3 lost: 'a' was acknowledged as '1', but is missing. fdatasync of `log` failed with EIO, and 'a' was acknowledged all the same
  testbed inspect format-1-faults v3</failure>
      <system-out>fail: lost; records: 1 unsynced; states decided: 12 of 19</system-out>
    </testcase>
  </testsuite>
</testsuites>
