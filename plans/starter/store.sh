# A tiny store: one file for each key.
set -eu

save() {
    echo "$2" > "tmp/$1"
    if [ "$STYLE" = careful ]; then sync "tmp/$1"; fi  # the content
    mv "tmp/$1" "keys/$1"
    if [ "$STYLE" = careful ]; then sync keys; fi      # the name
}

case $1 in
    setup)
        mkdir tmp keys
        ;;
    run)
        for colour in red green; do
            mark begin colour "$colour"   # about to store this
            save colour "$colour"
            mark ack colour "$colour"     # it is saved: from now on it must survive
        done
        ;;
    recover)
        # One `KEY VALUE` line for each record that is there after a restart.
        for key in $(ls keys); do
            echo "$key $(cat "keys/$key")"
        done
        ;;
esac
