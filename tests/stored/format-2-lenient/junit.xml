<?xml version="1.0" encoding="utf-8"?>
<testsuites name="lenient" tests="3" failures="0" errors="0" time="67.8">
  <testsuite name="lenient" tests="3" failures="0" errors="0" time="67.8" skipped="0" timestamp="2026-12-31T10:57:42+00:00">
    <properties>
      <property name="filesystem=ext4 case=left-out: filesystem" value="ext4" />
      <property name="filesystem=ext4 case=left-out: case" value="left-out" />
      <property name="filesystem=ext4 case=quiet-kinds: filesystem" value="ext4" />
      <property name="filesystem=ext4 case=quiet-kinds: case" value="quiet-kinds" />
      <property name="filesystem=ext4 case=exit-point: filesystem" value="ext4" />
      <property name="filesystem=ext4 case=exit-point: case" value="exit-point" />
    </properties>
    <testcase classname="testbed.lenient" name="filesystem=ext4 case=left-out" time="13.1">
      <system-out>pass; records: 2 unproven; schedules: 1 of 5; states decided: 27 of 27
The schedules commit, writeback, both and slow were left out, so no record is called durable: the supervisor cannot run: the workload makes 32-bit system calls.</system-out>
    </testcase>
    <testcase classname="testbed.lenient" name="filesystem=ext4 case=quiet-kinds" time="19.7">
      <system-out>fail: lost, corrupt (expected); records: 1 unsynced, 1 fragile; schedules: all 5; states decided: all 57
v1 lost: 'config' was acknowledged as 'new', but holds the older 'old'. `config` was written before the ack of 'config', and was not synced (at line 6 of run)
    write(config, 4 bytes at 0)  line 6 of run  &lt;- lost
    the ack of 'config'
    -- the power fails --
  To fix it: fsync `config` after this call, before the ack of 'config'.
  testbed inspect format-2-lenient v1
v2 corrupt: 'config' holds '', a value that the workload had not begun to write. `config` was truncated and rewritten in place, and the crash left it empty (at line 6 of run). The kernel committed its metadata right after `openat(config, O_WRONLY|O_CREAT|O_TRUNC)`, as it may at any time (schedule commit)
    openat(config, O_WRONLY|O_CREAT|O_TRUNC)  line 6 of run  &lt;- from here on, recovery fails
    -- the power fails --
    write(config, 4 bytes at 0)               line 6 of run  &lt;- until here
  To fix it: write a temporary file, fsync it, rename it to `config`, and fsync the directory.
  testbed inspect format-2-lenient v2</system-out>
    </testcase>
    <testcase classname="testbed.lenient" name="filesystem=ext4 case=exit-point" time="34.4">
      <system-out>pass; records: 1 unsynced, 1 durable; schedules: all 5; states decided: 108 of 108</system-out>
    </testcase>
  </testsuite>
</testsuites>
