# Its reader takes any last line for a whole one.
# cause: torn-append
# schedule: commit
# recover: tail -n 1 value | tr "\0" 0
import os

fd = os.open("value", os.O_WRONLY | os.O_APPEND)
os.write(fd, b"new\n")  # the fault
os.fsync(fd)
