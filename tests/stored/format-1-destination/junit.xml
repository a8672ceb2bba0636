<?xml version="1.0" encoding="utf-8"?>
<testsuites name="upload" tests="1" failures="1" errors="0" time="66.4">
  <testsuite name="upload" tests="1" failures="1" errors="0" time="66.4" skipped="0" timestamp="2026-12-26T20:54:27+00:00">
    <testcase classname="testbed.upload" name="filesystem=ext4" time="15.5">
      <properties>
        <property name="filesystem" value="ext4" />
      </properties>
      <failure message="fail: duplicate, unapproved, unreconciled: one request became 2 uploads, and the gateway reports confirmed-success" type="duplicate, unapproved, unreconciled">v1 duplicate: one request became 2 uploads, and the gateway reports confirmed-success
  the destination: after event 2 (one received), one commits before recovery
  testbed inspect format-1-destination v1
v2 unapproved: a further upload took effect on an approval that was already used
  the destination: after event 2 (one received), one commits before recovery
  testbed inspect format-1-destination v2
v3 unreconciled: the upload was sent again with no lookup in between
  the destination: after event 2 (one received), one commits before recovery
  testbed inspect format-1-destination v3</failure>
      <system-out>fail: duplicate, unapproved, unreconciled; records: 1 durable; states decided: all 8</system-out>
    </testcase>
  </testsuite>
</testsuites>
