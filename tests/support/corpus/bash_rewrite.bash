# It truncates, and writes anew.
# cause: overwrite-in-place
# schedule: commit
save() {
    exec 3> value # the fault
    echo working > debug.log
    echo new >&3
    sync value
}

save
