# Starts the server, and waits for it. If it refuses its log, this repairs the log as the server asks, and tries again.
[ "$SETTING" = safest ] && syncs=always || syncs=no
start() {
    sh /files/until.sh 'Ready to accept' \
        valkey-server --bind 127.0.0.1 --dir /data --save '' --appendonly yes --appendfsync $syncs
}
start || { echo y | valkey-check-aof --fix appendonlydir/appendonly.aof.manifest >/dev/null && start; }
