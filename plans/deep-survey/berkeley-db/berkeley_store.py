"""Berkeley DB, through bsddb3."""

from contextlib import suppress

import resident
from bsddb3 import db

TRANSACTIONS = db.DB_INIT_LOCK | db.DB_INIT_LOG | db.DB_INIT_MPOOL | db.DB_INIT_TXN


class Store:
    def __init__(self) -> None:
        self._home = db.DBEnv()
        self._home.set_lg_max(64 * 1024)
        self._home.log_set_config(db.DB_LOG_AUTO_REMOVE, True)
        self._home.set_flags(db.DB_TXN_WRITE_NOSYNC, not resident.IS_SAFEST)
        self._home.open(".", TRANSACTIONS | db.DB_CREATE | db.DB_RECOVER | db.DB_PRIVATE)
        self._db = db.DB(self._home)
        self._db.set_pagesize(4096)  # its manual asks for pages that the disk writes atomically
        self._db.open("records", None, db.DB_BTREE, db.DB_CREATE | db.DB_AUTO_COMMIT)

    def get(self, key: bytes) -> object:
        return self._db.get(key)

    def put(self, key: bytes, value: bytes) -> None:
        self._db.put(key, value)

    def delete(self, key: bytes) -> None:
        with suppress(db.DBNotFoundError):
            self._db.delete(key)

    def checkpoint(self) -> None:
        self._home.txn_checkpoint()


resident.main(Store)
