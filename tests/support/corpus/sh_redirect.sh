# The shell itself writes, and nothing syncs.
# cause: file-not-synced
echo working > debug.log
echo new 1<> value # the fault
mv debug.log debug.log.1
