<?xml version="1.0" encoding="utf-8"?>
<testsuites name="f2" tests="2" failures="0" errors="0" time="37.6">
  <testsuite name="f2" tests="2" failures="0" errors="0" time="37.6" skipped="0" timestamp="2026-12-29T07:37:01+00:00">
    <testcase classname="testbed.f2" name="filesystem=ext4 way=rewrite" time="24.9">
      <properties>
        <property name="filesystem" value="ext4" />
        <property name="way" value="rewrite" />
      </properties>
      <system-out>fail: corrupt (expected); records: 1 fragile, 1 durable; schedules: all 5; states decided: all 98
v1 corrupt: 'config' holds '', a value that the workload had not begun to write. `config` was truncated and rewritten in place, and the crash left it empty. The kernel committed its metadata right after `openat(config, O_WRONLY|O_CREAT|O_TRUNC)`, as it may at any time (schedule commit)
  testbed inspect format-2 v1</system-out>
    </testcase>
    <testcase classname="testbed.f2" name="filesystem=ext4 way=overwrite" time="11.5">
      <properties>
        <property name="filesystem" value="ext4" />
        <property name="way" value="overwrite" />
      </properties>
      <system-out>pass; records: 2 durable; schedules: all 5; states decided: all 56</system-out>
    </testcase>
  </testsuite>
</testsuites>
