import pytest

from testbed.syscalls.strace import looks_into_data


@pytest.mark.parametrize(
    ("line", "looks"),
    [
        ('openat(AT_FDCWD</data>, "db", O_RDONLY) = -1 ENOENT (No such file or directory)', True),
        ('access("sub/db", R_OK) = 0', True),
        ('newfstatat(AT_FDCWD</>, "/data/db", {st_mode=S_IFREG|0644, ...}, 0) = 0', True),
        ("getdents64(3</data>, 0x55 /* 2 entries */, 32768) = 48", True),
        ('newfstatat(AT_FDCWD</data>, ".", {st_mode=S_IFDIR|0755, ...}, 0) = 0', False),
        ('openat(AT_FDCWD</data>, "/database/db", O_RDONLY) = 3</database/db>', False),
        ('newfstatat(3</etc/ld.so.cache>, "", {st_size=1}, AT_EMPTY_PATH) = 0', False),
        ('openat(AT_FDCWD</tmp>, "db", O_RDONLY) = 3</tmp/db>', False),
        ('execve("/bin/sh", [...], 0x7ffc /* 6 vars */) = 0', False),
        ('readlink("/proc/self/exe", ""..., 4096) = 9', False),
    ],
)
def test_whether_a_command_looks_into_data(line, looks):
    assert looks_into_data(f"7 {line}\n".encode() * 2) == looks
