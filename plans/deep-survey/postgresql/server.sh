# server.sh ACTION ARGUMENT...: each action is a function below.
set -e
PATH=/usr/lib/postgresql/17/bin:$PATH
as_its_user="setpriv --reuid postgres --regid postgres --clear-groups"

create() {
    install -d -o postgres -g postgres cluster
    $as_its_user initdb --no-sync --locale=C --wal-segsize=1 cluster
    echo 'CREATE TABLE records (key text PRIMARY KEY, value text)' | $as_its_user postgres --single -D cluster postgres
}

start() {
    # A crash early in the start can leave this file with no process id. The server then asks for its removal.
    grep -qsa '^[0-9]' cluster/postmaster.pid || rm -f cluster/postmaster.pid
    [ "$SETTING" = safest ] && syncs=on || syncs=off
    sh /files/until.sh 'ready to accept connections' $as_its_user postgres -D cluster -k /tmp -c listen_addresses= \
        -c fsync=$syncs -c shared_buffers=16MB -c min_wal_size=2MB -c max_wal_size=4MB -c autovacuum=off
}

sql() { psql -XAtq --field-separator=' ' --host=/tmp --username=postgres --command="$1"; }

put() { sql "INSERT INTO records VALUES ('$1', '$2') ON CONFLICT (key) DO UPDATE SET value = excluded.value"; }

delete() { sql "DELETE FROM records WHERE key = '$1'"; }

# Through the index, so that a row counts only if the index and the table both have it.
dump() {
    start
    sql 'SET enable_seqscan = off; SELECT * FROM records ORDER BY key'
}

"$@"
