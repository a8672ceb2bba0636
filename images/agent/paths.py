"""The agent's own places. No command sees them under these names."""

HOME = "/run/testbed"
DATA = HOME + "/data"  # where the test disk is mounted
PAYLOAD = HOME + "/payload"  # the plan's files, laid over the root for each command
SANDBOX = HOME + "/sandbox"
SHARED = HOME + "/shared"  # commands see it as /run/testbed
SEARCH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
