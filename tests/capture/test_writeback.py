"""Commits and write-back: the empty and zero-filled files that a short run would hide."""

import pytest
from support.driving import classes, kinds

from testbed.trace.format import EventKind, Trace

pytestmark = [pytest.mark.guest, pytest.mark.first_life]

NEW_FILE = '''
    [workload]
    run = """
    mark begin f full
    printf %8192s | tr ' ' x > new
    [ $SYNCS = false ] || sync new
    mv new f
    [ $SYNCS = false ] || sync .
    mark ack f full
    """
    recover = """
    if [ ! -e f ]; then :
    elif [ ! -s f ]; then echo f empty
    elif read -r first < f; [ ${#first} = 0 ]; then echo f zeroes
    else echo f full
    fi
    """

    [crash]
    schedules = "{{ schedule }}"
    checks = 0

    [gate]
    promises = ["intact"]
'''


def corruptions(cell):
    """What was seen in each, less its cause."""
    found = [v for v in cell["violations"] if v["kind"] == "corrupt" and v["confirmed"]]
    return [v["explanation"].split(". ")[0] for v in found]


def test_a_commit_leaves_an_empty_file_unless_the_program_syncs(testbed):
    run = testbed.run(
        NEW_FILE
        + """
        [matrix]
        schedule = ["quiet", "commit", "both"]
        syncs = [false, true]

        [[exclude]]
        where = { syncs = true, schedule = ["quiet", "commit"] }

        [[exclude]]
        where = { syncs = false, schedule = "both" }
        """
    )
    hidden, shown, correct = run.cells
    assert hidden["verdict"] == "pass"
    assert corruptions(shown) == ["'f' holds 'empty', a value that the workload had not begun to write"]
    assert classes(shown) == {"unsynced"}  # a commit does not stand in for a sync
    assert (correct["verdict"], correct["violations"]) == ("pass", [])


def test_a_commit_leaves_zeroes_on_f2fs(testbed):
    run = testbed.run(NEW_FILE + '[matrix]\nfilesystem = "f2fs"\nschedule = "commit"\nsyncs = false')
    assert corruptions(run.cells[0]) == [
        "'f' holds 'zeroes', a value that the workload had not begun to write"
    ]


def test_write_back_falls_between_operations(testbed):
    run = testbed.run("""
        [workload]
        setup = "echo old > f"
        run = "mark begin f new; echo odd 1<> f; mark point half; echo new 1<> f; mark ack f new"
        recover = "read -r value < f; echo f $value"

        [matrix]
        schedule = ["writeback", "quiet"]

        [crash]
        schedules = "{{ schedule }}"

        [gate]
        promises = ["intact"]
    """)
    written, hidden = run.cells
    assert (kinds(written), hidden["verdict"]) == ({"corrupt"}, "pass")
    events = Trace(run.folder / "cells" / written["name"] / "writeback.trace").events
    marks = [index for index, event in enumerate(events) if event.mark]
    assert EventKind.WRITE in {event.kind for event in events[marks[0] : marks[1]]}
