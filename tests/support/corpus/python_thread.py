# A thread writes after the sync.
# cause: file-not-synced
import os
import threading


def save():
    os.write(fd, b"new\n")  # the fault


fd = os.open("value", os.O_WRONLY)
os.fsync(fd)
threading.Thread(target=save).start()
