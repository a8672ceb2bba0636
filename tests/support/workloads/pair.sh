# The ways of pair.c, in a shell. Each file holds one letter.
set -e
case $1-$WAY in
    setup-*) for name in a b log; do echo o > $name; done; exit ;;
    recover-*)
        for name in a b log; do { read -r $name < $name; } 2>/dev/null || eval "$name=?"; done
        if [ "$log" = o ]; then echo "pair $a$b"; else echo "pair $log$log"; fi
        exit ;;
esac
mark begin pair nn
case $WAY in
    truncate-rewrite) echo n > log; sync log ;;
    unlink-create) rm log; echo n > log; sync log . ;;
    two-renames) echo n > a.new; echo n > b.new; sync a.new b.new; mv a.new a; mv b.new b; sync . ;;
    data-before-log) for name in log a b; do echo n 1<> $name; done; sync log a b ;;
    ack-races-sync) echo n 1<> log; sync log & sleep 0.3 ;;
    log-first) for name in log a b; do echo n 1<> $name; sync $name; done ;;
    replace) echo n > new; sync new; mv new log; sync . ;;
esac
mark ack pair nn
