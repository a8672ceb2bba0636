"""`python -m testbed`, which is the same as the command `testbed`."""

from testbed.cli import main

main()
