<?xml version="1.0" encoding="utf-8"?>
<testsuites name="provoke" tests="1" failures="1" errors="0" time="17.5">
  <testsuite name="provoke" tests="1" failures="1" errors="0" time="17.5" skipped="0" timestamp="2026-12-31T10:57:42+00:00">
    <properties>
      <property name="filesystem=ext4 command=echo hello &gt; greeting: filesystem" value="ext4" />
      <property name="filesystem=ext4 command=echo hello &gt; greeting: command" value="echo hello &gt; greeting" />
    </properties>
    <testcase classname="testbed.provoke" name="filesystem=ext4 command=echo hello &gt; greeting" time="16.5">
      <failure message="fail: corrupt: 'greeting' holds '0 bytes, digest e4a6a0577479b2b4, mode 644', a value that the workload had not begun to write. `greeting` was written before the command exited, and was not synced (at /usr/bin/dash)" type="corrupt">v1 corrupt: 'greeting' holds '0 bytes, digest e4a6a0577479b2b4, mode 644', a value that the workload had not begun to write. `greeting` was written before the command exited, and was not synced (at /usr/bin/dash)
    write(greeting, 6 bytes at 0)  /usr/bin/dash  &lt;- lost
    the point 'exit'
    -- the power fails --
  To fix it: fsync `greeting` after this call, before the command exits.
  testbed inspect format-2-provoke v1</failure>
      <system-out>fail: corrupt; records: 1 unsynced, 1 unproven; states decided: 75 of 153</system-out>
    </testcase>
  </testsuite>
</testsuites>
