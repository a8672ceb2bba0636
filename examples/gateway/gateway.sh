#!/bin/sh
# A gateway for one upload, which must happen once. Its journal is one line a step.
set -eu

operation=upload-1
payload='{"folder": "reports", "content": "third quarter"}'

call() {
    path=$1
    shift
    curl --silent --show-error --header "Authorization: Bearer $TESTBED_DESTINATION_TOKEN" "$@" \
        "$TESTBED_DESTINATION$path"
}

post() {
    call "$@" --header "Idempotency-Key: $operation" --data "$payload"
}

# field NAME JSON: the destination's answers are flat enough for the shell.
field() {
    value=${2#*\""$1"\":}
    value=${value%%[,\}]*}
    value=${value#\"}
    echo "${value%\"}"
}

note() {
    echo "$*" >>journal
    sync journal
}

send() {
    field state "$(post /uploads --header "Approval: $approval")"
}

reconcile() {
    answer=$(call "/operations/$operation")
    if [ "$(field state "$answer")" = none ]; then
        # "No record" means nothing until the stated lag has passed. In production: sleep.
        call "/wait?seconds=$(field lag "$answer")" --request POST >/dev/null
        answer=$(call "/operations/$operation")
    fi
    state=$(field state "$answer")
    if [ "$state" = none ]; then send; else echo "$state"; fi
}

case $1 in
setup)
    : >journal
    ;;
run)
    approval=$(field approval "$(post /approvals/uploads)")
    mark begin --evidence intent-accepted intent "$approval"
    note "intent $approval"
    mark ack --evidence intent-accepted intent "$approval"
    note "result $(send)"
    ;;
recover)
    # A process that was killed may have left an intent that is only in the page cache. Do not act on that.
    sync journal
    approval='' state=''
    # `read` fails on a last line with no end, so a torn one is left out.
    while read -r step value; do
        case $step in
        intent) approval=$value ;;
        result) state=$value ;;
        esac
    done <journal
    [ -n "$approval" ] || exit 0
    echo "intent $approval"
    if [ -z "$state" ]; then
        if [ "$RECOVERY" = look-first ]; then state=$(reconcile); else state=$(send); fi
    fi
    case $state in
    committed) echo "outcome:$operation confirmed-success" ;;
    rejected) echo "outcome:$operation confirmed-failure" ;;
    *) echo "outcome:$operation unknown" ;;
    esac
    ;;
esac
