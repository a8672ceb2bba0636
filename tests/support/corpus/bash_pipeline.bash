# It syncs the directory in place of the file.
# cause: file-not-synced
for word in new; do
    echo "$word" | dd of=value conv=notrunc status=none # the fault
done
sync .
