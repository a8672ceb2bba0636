# stream.bash ACTION ARGUMENT...: each action is a function below.
set -e

start() {
    [ "$SETTING" = control ] || options=", sync_interval: always"
    echo "jetstream { store_dir: /data $options }" > /tmp/settings
    sh /files/until.sh 'Server is ready' nats-server -a 127.0.0.1 -c /tmp/settings
}

# request SUBJECT TEXT: sets $answer.
request() {
    exec 3<>/dev/tcp/127.0.0.1/4222
    printf '%s\r\n' 'CONNECT {}' 'SUB answer 1' "PUB $1 answer ${#2}" "$2" >&3
    answer=$(sed -n '/^MSG/{n;p;q}' <&3)
}

change() {
    request "$@"
    [[ $answer == '{'* && $answer != *'"error"'* ]]
}

# A stream with so low a limit has blocks of 32,000 bytes, which are the smallest.
create() {
    start
    change '$JS.API.STREAM.CREATE.keys' '{"name": "keys", "subjects": ["key.*"], "max_msgs_per_subject": 1, "max_bytes": 120000}'
}

put() { change "key.$1" "$2"; }

delete() { change '$JS.API.STREAM.PURGE.keys' "{\"filter\": \"key.$1\"}"; }

purge() { change '$JS.API.STREAM.PURGE.keys' ''; }

dump() {
    start
    for key in k1 k2 k3 k4; do
        request '$JS.API.STREAM.MSG.GET.keys' "{\"last_by_subj\": \"key.$key\"}"
        echo "$key ${answer%%,\"time\"*}"
    done
}

"$@"
