<?xml version="1.0" encoding="utf-8"?>
<testsuites name="page" tests="5" failures="1" errors="1" time="34.4">
  <testsuite name="page" tests="5" failures="1" errors="1" time="34.4" skipped="0" timestamp="2026-12-25T16:48:07+00:00">
    <testcase classname="testbed.page" name="filesystem=ext4 method=replay save=sync" time="7.9">
      <properties>
        <property name="filesystem" value="ext4" />
        <property name="method" value="replay" />
        <property name="save" value="sync" />
      </properties>
      <system-out>pass; records: 2 durable; states decided: all 3</system-out>
    </testcase>
    <testcase classname="testbed.page" name="filesystem=ext4 method=replay save=write" time="8.3">
      <properties>
        <property name="filesystem" value="ext4" />
        <property name="method" value="replay" />
        <property name="save" value="write" />
      </properties>
      <failure message="fail: lost: 'page' was acknowledged as 'new', but holds the older 'old'. `page` was written before the ack of 'page', and was not synced" type="lost">v1 lost: 'page' was acknowledged as 'new', but holds the older 'old'. `page` was written before the ack of 'page', and was not synced
  testbed inspect format-1 v1</failure>
      <system-out>fail: lost; records: 1 unsynced, 1 durable; states decided: all 1</system-out>
    </testcase>
    <testcase classname="testbed.page" name="filesystem=ext4 method=replay save=fail" time="3.0">
      <properties>
        <property name="filesystem" value="ext4" />
        <property name="method" value="replay" />
        <property name="save" value="fail" />
      </properties>
      <error message="inconclusive: run exited with status 7." type="inconclusive">inconclusive: run exited with status 7.
saving by fail</error>
      <system-out>inconclusive; records: none; states decided: none</system-out>
    </testcase>
    <testcase classname="testbed.page" name="filesystem=ext4 method=kill save=write" time="5.0">
      <properties>
        <property name="filesystem" value="ext4" />
        <property name="method" value="kill" />
        <property name="save" value="write" />
      </properties>
      <system-out>pass; records: 2 unproven; states decided: 1 trial
trial 1 at the ack of 'page': no violation</system-out>
    </testcase>
    <testcase classname="testbed.page" name="filesystem=ext4:nobarrier method=replay save=sync" time="8.6">
      <properties>
        <property name="filesystem" value="ext4:nobarrier" />
        <property name="method" value="replay" />
        <property name="save" value="sync" />
      </properties>
      <system-out>fail: lost (expected); records: 1 unflushed, 1 durable; states decided: all 2
v2 lost: 'page' was acknowledged as 'new', but holds the older 'old'. `page` was synced with fdatasync, but no flush reached the disk: the filesystem is mounted with nobarrier. The crash drops 1 sector from the disk's cache, holding data of `page`
  testbed inspect format-1 v2</system-out>
    </testcase>
  </testsuite>
</testsuites>
