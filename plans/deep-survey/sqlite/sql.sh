# Runs one statement. The log stays when the shell exits, so that it grows until SQLite's own checkpoint.
[ "$SETTING" = safest ] && level=EXTRA || level=OFF
exec sqlite3 db '.dbconfig no_ckpt_on_close on' 'PRAGMA wal_autocheckpoint=8' "PRAGMA synchronous=$level" "$1"
