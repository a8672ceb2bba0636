# It does not sync the directory after mv.
# cause: directory-not-synced
publish() {
    sync "$1.tmp"
    mv "$1.tmp" "$1" # the fault
}

echo new > value.tmp
publish value
echo done > debug.log
