# It unpacks with gunzip, which is only a script of the system's that starts gzip.
# cause: file-not-synced
# setup: echo new | gzip > saved.gz
# recover: if [ -e saved ]; then cat saved; else echo old; fi
gunzip saved.gz # the fault
