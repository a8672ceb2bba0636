"""RocksDB, through its C API."""

import ctypes
from ctypes import byref, c_char_p, c_size_t, c_void_p

import resident

LIBRARY = ctypes.CDLL("librocksdb.so.9.10")
SETTINGS = (
    b"create_if_missing=true;write_buffer_size=65536;level0_file_num_compaction_trigger=2;"
    b"max_manifest_file_size=1024;compression=kNoCompression;max_file_opening_threads=1"
)


def call(name: str, *arguments: object) -> c_void_p:
    """The error's address goes last. A function that cannot fail ignores it."""
    function, error = getattr(LIBRARY, f"rocksdb_{name}"), c_char_p()
    function.restype = c_void_p
    result = function(*arguments, byref(error))
    if error.value:
        raise RuntimeError(error.value)
    return c_void_p(result)


def sized(data: bytes) -> tuple[bytes, c_size_t]:
    return data, c_size_t(len(data))


class Store:
    def __init__(self) -> None:
        options = call("options_create")
        call("get_options_from_string", call("options_create"), SETTINGS, options)
        self._db, self._writing = call("open", options, b"db"), call("writeoptions_create")
        call("writeoptions_set_sync", self._writing, resident.IS_SAFEST)

    def get(self, key: bytes) -> bytes | None:
        length = c_size_t()
        value = call("get", self._db, call("readoptions_create"), *sized(key), byref(length))
        return ctypes.string_at(value, length.value) if value else None

    def put(self, key: bytes, value: bytes) -> None:
        call("put", self._db, self._writing, *sized(key), *sized(value))

    def delete(self, key: bytes) -> None:
        call("delete", self._db, self._writing, *sized(key))

    def compact(self) -> None:
        call("compact_range", self._db, None, c_size_t(), None, c_size_t())


resident.main(Store)
