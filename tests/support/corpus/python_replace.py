# It does not sync the directory after its rename.
# cause: directory-not-synced
import os


def save(name, text):
    with open(name + ".tmp", "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file)
    os.replace(name + ".tmp", name)  # the fault


save("value", "new\n")
open("debug.log", "w").close()
os.rename("debug.log", "debug.log.1")
