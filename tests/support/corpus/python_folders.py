# Its record is a new directory, which the standard library makes.
# cause: directory-not-synced
# recover: if [ -d jobs/1/done ]; then echo new; else echo old; fi
import os

os.makedirs("jobs/1/done")  # the fault
