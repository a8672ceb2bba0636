# It takes a flush for a sync.
# cause: file-not-synced
with open("value", "r+") as file:
    print("new", file=file, flush=True)  # the fault
with open("debug.log", "w") as log:
    log.write("done")
