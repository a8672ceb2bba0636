"""From strace's lines to what was changed and what was synced."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.mutations import spliced

from testbed.explain import symbols
from testbed.explain.tracing import Output
from testbed.store.cell_folder import CellFolder
from testbed.store.schema import Call
from testbed.syscalls import strace
from testbed.syscalls.changes import Changes, Entry

BEFORE = {".": Entry("d", 0, 0), "old": Entry("f", 12, 10), "sub": Entry("d", 13, 0)}
CREATE = 'openat(AT_FDCWD</data>, "new", O_WRONLY|O_CREAT, 0644) = 3</data/new>'
WRITE = 'write(3</data/new>, ""..., 5) = 5'


def parsed(*lines):
    return strace.parse("".join(f"7 1700000000.000001 {line} <0.000010>\n" for line in lines).encode())


def unsynced(*lines):
    made = parsed(*lines)
    return [f"{change.what} {change.path}" for change in Changes(BEFORE, made).pending(len(made))]


@pytest.mark.parametrize(
    ("lines", "left"),
    [
        ([CREATE, WRITE], ["create new", "write new"]),
        ([CREATE, WRITE, "fsync(3</data/new>) = 0"], ["create new"]),
        ([CREATE, WRITE, "fsync(4</data>) = 0"], ["write new"]),
        ([CREATE, WRITE, "fsync(3</data/new>) = -1 EIO (Input/output error)"], ["create new", "write new"]),
        ([CREATE, WRITE, "sync_file_range(3</data/new>, 0, 0, 7) = 0"], ["create new", "write new"]),
        ([CREATE, WRITE, "sync() = 0"], []),
        ([CREATE, WRITE, "syncfs(4</tmp>) = 0"], ["create new", "write new"]),
        ([CREATE.replace("O_CREAT", "O_CREAT|O_DSYNC"), WRITE], ["create new"]),
        (['openat(AT_FDCWD</data>, "old", O_WRONLY|O_CREAT, 0644) = 3</data/old>'], []),
        (['openat(AT_FDCWD</data>, "old", O_WRONLY|O_TRUNC) = 3</data/old>'], ["truncate old"]),
        (["fchmod(3</data/old>, 0600) = 0", "fdatasync(3</data/old>) = 0"], ["attributes old"]),
        (['rename("old", "sub/x") = 0', "fsync(4</data/sub>) = 0"], ["unlink old"]),
        (['chdir("sub") = 0', 'symlink("/etc/passwd", "l") = 0'], ["create sub/l"]),
        (['unlinkat(5</data/sub>, "../old", 0) = 0'], ["unlink old"]),
        (['unlink("/database/old") = 0', 'write(1</dev/null>, ""..., 5) = 5'], []),
        (
            ['openat(AT_FDCWD</>, "/srv/old", O_RDONLY) = 3</data/old>', 'unlink("/srv/old") = 0'],
            ["unlink old"],
        ),
        (["copy_file_range(3</data/old>, NULL, 4</data/new>, NULL, 99, 0) = 10"], ["write new"]),
        (
            [CREATE, 'rename("new", "b") = 0', 'write(3</data/b>, ""..., 5) = 5', "fsync(3</data/b>) = 0"],
            ["create new", "rename b"],
        ),
    ],
)
def test_what_is_left_unsynced(lines, left):
    assert unsynced(*lines) == left


def test_odd_names_are_read_back():
    (call,) = parsed(
        r'openat(AT_FDCWD</data>, "a> \"b\351, c\n", O_RDWR|O_CREAT, 0777) = 3</data/a\76 \"b\351, c\n>'
    )
    assert call.path == 'a> "b\\xe9, c\n'
    (call,) = parsed(r'rename("x, y", "O_SYNC) = 1 <z>") = 0')
    assert call.paths == ["x, y", "O_SYNC) = 1 <z>"]
    assert not call.has("O_SYNC")


def test_a_source_line_holds_only_during_its_call():
    marker = 'access("/dev/null/@{}", F_OK) = -1 ENOTDIR (Not a directory)'
    inside, after = parsed(marker.format("/files/app.py:7"), WRITE, marker.format(""), WRITE)
    assert (inside.source, after.source) == ("/files/app.py:7", None)


@settings(max_examples=100)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(strace.CHANGES.split(",")),
            st.lists(
                st.sampled_from(
                    ["3</data/old>", '"old"', '"sub"', '"."', '"\\', "-1", "[", "é", "O_CREAT", "/data"]
                ),
                max_size=4,
            ),
            st.sampled_from(["0", "5", "3</data/sub>", "?", "-1", "-1 E"]),
        ),
        max_size=6,
    )
)
def test_no_line_from_a_guest_breaks_the_reader(steps):
    made = parsed(*(f"{name}({', '.join(arguments)}) = {result}" for name, arguments, result in steps))
    assert len(made) == len(steps)
    assert all(call.text.isprintable() for call in made)
    assert all(change.index < len(made) for change in Changes(BEFORE, made).all)


def test_damaged_output_is_read_without_an_error():
    lines = [
        CREATE,
        WRITE,
        'renameat2(4</data>, "new", 4</data>, "sub/\\33x", RENAME_EXCHANGE) = 0',
        "mmap(NULL, 4096, PROT_READ|PROT_WRITE, MAP_SHARED, 3</data/old>, 0) = 0x7f0000",
        "msync(0x7f0000, 4096, MS_SYNC) = 0",
        "sendfile(3</data/new>, 5</data/old>(deleted), [0], 9) = 9",
        'access("/dev/null/@/files/app.py:7", F_OK) = -1 ENOTDIR (Not a directory)',
        'chdir("sub") = 0',
        "fsync(3</data/old>) = -1 EIO (Input/output error)",
    ]
    traced = "".join(f"7 1.5 {line} <0.1>\n > /files/a(main+0x1) [0x2]\n" for line in lines)
    whole = b"d 0 0 .\0f 12 10 old\0\0" + traced.encode()
    junk = [
        b"\x1b[2J",
        "\x9b".encode(),
        b"",
        b"\xff",
        b"\0",
        b"\n",
        b"9" * 5000,
        *(bytes([b]) for b in b'"\\<>(),/'),
    ]
    read = []

    @settings(max_examples=150)
    @given(spliced(whole, st.sampled_from(junk), edits=range(4, 12)))
    def check(data):
        output = Output(bytearray(data))
        made = output.calls()
        Changes(output.listing() if b"\0\0" in output.data else {}, made)
        shown = [call.text for call in made if call.is_worth_showing]
        assert not set("".join(shown)) & set("\x1b\x9b\0")
        read.extend(shown)

    check()
    assert any(r"\x1b[2J" in text for text in read)  # damaged lines were read, and not all skipped


@pytest.mark.parametrize("piece", ["<", "[", "{", '\\"', "1<", ") = x"])
def test_a_huge_line_is_read_in_one_pass(piece):
    """A pattern that scans anew from each byte takes minutes to hours here."""
    line = f"7 1.5 unlink({piece * 400_000}"
    (call,) = strace.parse(f"{line}\n{line}) = 0 <0.1>\n".encode())
    assert len(call.text) < 400


def test_no_path_grows_without_end():
    assert max(len(call.path) for call in parsed(*[f'chdir("{"a" * 200}") = 0'] * 50)) <= 4096


def test_a_stack_frame_opens_only_the_plans_own_programs(tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(symbols, "_lines", lambda program, *_: opened.append(program) or {})
    frames = "".join(f" > {path}(main+0x1) [0x2]\n" for path in (tmp_path, "/files/../app", "/files/app"))
    made = strace.parse(f"7 1.5 {WRITE} <0.1>\n{frames}".encode())
    symbols.with_sources(made, {"/files/app": tmp_path / "files.tar"}, tmp_path)
    assert (len(made[0].stack), opened) == (3, ["/files/app"])


def test_saved_calls_load_and_a_cell_without_any_has_none(tmp_path):
    saved = [Call(3, "fsync", "fsync(log)", "app.py:1"), Call(4, "sync", "sync()")]
    CellFolder(tmp_path).save_calls("run", saved)
    assert (CellFolder(tmp_path).calls("run"), CellFolder(tmp_path).calls("trial-1")) == (saved, [])
