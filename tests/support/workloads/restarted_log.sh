# As restarted_log.c, in shell.
records() { grep -ax '. 1;' log || true; }
start() {
    whole=$(head -n "$(wc -l < log)" log | wc -c)
    if [ "$whole" != "$(wc -c < log)" ] && [ "$FLAW.$1" = unsafe-startup.dump ]; then
        head -c "$whole" log > /tmp/whole
        cat /tmp/whole > log # unsafe-startup
    elif [ "$whole" != "$(wc -c < log)" ] && [ "$FLAW" != glued-tail ]; then
        truncate -s "$whole" log
    fi
    [ "$FLAW" = trusts-cache ] || sync log
}
if [ "$1" = dump ]; then
    start dump
    records
    exit
fi
[ "$FLAW" != stale-lock ] || mkdir lock || exit 1 # stale-lock
start put
if ! grep -qax "$2 1;" log; then
    echo "$2 1;" >> log # glued-tail, trusts-cache
    sync log
fi
[ "$FLAW" != stale-lock ] || rmdir lock
