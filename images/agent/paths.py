"""The agent's own places. Commands see them under other names, or not at all."""

HOME = "/run/testbed"
DATA = HOME + "/data"  # where the first volume is mounted. All others are below it
PAYLOAD = HOME + "/payload"  # the plan's files, laid over the root for each command
CONTAINER = HOME + "/container"  # where a container image is mounted
SANDBOX = HOME + "/sandbox"
SHARED = HOME + "/shared"  # commands see it as /run/testbed
SEARCH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
MARK = "/usr/bin/mark"
TOOLS = HOME + "/tools"  # where commands in a container image see the agent's own root
