<?xml version="1.0" encoding="utf-8"?>
<testsuites name="try" tests="1" failures="0" errors="0" time="90.4">
  <testsuite name="try" tests="1" failures="0" errors="0" time="90.4" skipped="0" timestamp="2026-12-31T10:55:23+00:00">
    <properties>
      <property name="filesystem=ext4 setup=echo old &gt; config command=echo new &gt; config; sync: filesystem" value="ext4" />
      <property name="filesystem=ext4 setup=echo old &gt; config command=echo new &gt; config; sync: setup" value="echo old &gt; config" />
      <property name="filesystem=ext4 setup=echo old &gt; config command=echo new &gt; config; sync: command" value="echo new &gt; config; sync" />
    </properties>
    <testcase classname="testbed.try" name="filesystem=ext4 setup=echo old &gt; config command=echo new &gt; config; sync" time="89.5">
      <system-out>pass; records: 1 durable, 2 unproven; schedules: all 5; states decided: 521 of 521
v1 torn (not promised): 'config' holds '0 bytes, digest e4a6a0577479b2b4, mode 644', which is neither as it was before the command nor as the command left it. `config` was truncated and rewritten in place, and the crash left it empty (at /usr/bin/dash). The kernel committed its metadata right after `openat(config, O_WRONLY|O_CREAT|O_TRUNC)`, as it may at any time (schedule commit)
    openat(config, O_WRONLY|O_CREAT|O_TRUNC)  /usr/bin/dash  &lt;- from here on, recovery fails
    -- the power fails --
    write(config, 4 bytes at 0)               /usr/bin/dash  &lt;- until here
  To fix it: write a temporary file, fsync it, rename it to `config`, and fsync the directory.
  testbed inspect format-2-try v1</system-out>
    </testcase>
  </testsuite>
</testsuites>
