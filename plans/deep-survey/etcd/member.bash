# member.bash ACTION ARGUMENT...: each action is a function below.
set -e

start() {
    [ "$SETTING" = safest ] || options=--unsafe-no-fsync
    sh /files/until.sh 'serving client traffic' etcd --data-dir /data/member --snapshot-count 8 $options
}

# request PATH JSON: sets $answer.
request() {
    exec 3<>/dev/tcp/127.0.0.1/2379
    printf 'POST /v3/%s HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s' "$1" "${#2}" "$2" >&3
    answer=$(cat <&3)
    [[ $answer == 'HTTP/1.0 200'* ]]
}

encoded() { printf %s "$1" | base64 -w0; }

put() { request kv/put "{\"key\": \"$(encoded "$1")\", \"value\": \"$(encoded "$2")\"}"; }

delete() { request kv/deleterange "{\"key\": \"$(encoded "$1")\"}"; }

compact() {
    request kv/range '{"key": "AA=="}'
    [[ $answer =~ \"revision\":\"([0-9]+) ]]
    request kv/compaction "{\"revision\": ${BASH_REMATCH[1]}, \"physical\": true}"
}

defragment() { request maintenance/defragment '{}'; }

dump() {
    start
    for key in k1 k2 k3 k4; do
        request kv/range "{\"key\": \"$(encoded $key)\"}"
        [[ ! $answer =~ \"value\":\"([^\"]*) ]] || echo "$key $(base64 -d <<< "${BASH_REMATCH[1]}")"
    done
}

"$@"
