<?xml version="1.0" encoding="utf-8"?>
<testsuites name="exhaustive" tests="1" failures="0" errors="0" time="22.5">
  <testsuite name="exhaustive" tests="1" failures="0" errors="0" time="22.5" skipped="0" timestamp="2026-12-31T10:58:00+00:00">
    <properties>
      <property name="filesystem=ext4: filesystem" value="ext4" />
    </properties>
    <testcase classname="testbed.exhaustive" name="filesystem=ext4" time="22.1">
      <system-out>pass; records: 2 unproven; schedules: 1 of 5; states decided: 27 of 27
The schedules commit, writeback, both and slow were left out, so no record is called durable: the supervisor cannot run: the workload makes 32-bit system calls.</system-out>
    </testcase>
  </testsuite>
</testsuites>
