"""The tables that follow the matrix."""

from testbed.report import tables
from testbed.results import CellResult


def cell(params, verdict="pass", **fields):
    context = {"method": params.get("method", "replay")}
    fixed = {"name": "", "expected": "pass", "as_expected": True, "promises": [], "context": context}
    return CellResult(params={"filesystem": "ext4", **params}, verdict=verdict, **fixed, **fields)


def record(evidence, durability):
    return {"key": "k", "value": "v", "class": durability, "evidence": evidence}


def test_evidence_is_crossed_with_durability_for_the_cells_that_have_any():
    mixed = [record("intent", "durable"), record("intent", "unsynced"), record("receipt", "durable")]
    cells = [cell({"mode": "a"}, records=mixed), cell({"mode": "b"}, records=[record(None, "durable")])]
    grid = tables.evidence_labels(cells)
    assert grid.headings == ["cell", "intent", "receipt"]
    assert grid.rows == [["mode=a", "1 unsynced, 1 durable", "1 durable"]]


def test_crashes_are_counted_by_way_of_crashing_and_inconclusive_is_no_count():
    trials = [{"trace": "", "cut": 0, "struck": ""}] * 5
    counts = {"decided": "5", "violating": "2"}
    cells = [
        cell({"program": "x", "method": "kill", "at": "random"}, "fail", trials=trials, coverage=counts),
        cell({"program": "x", "method": "replay", "at": "points"}, coverage={"decided": "1200"}),
        cell({"program": "y", "method": "replay", "at": "points"}, "inconclusive"),
    ]
    grid = tables.tallies(cells)
    assert grid.headings == ["cell", "kill at random", "replay"]
    assert grid.rows == [
        ["program=x", "2 of 5 trials", "0 of 1,200 states"],
        ["program=y", "", "inconclusive"],
    ]
    assert not tables.tallies(cells[1:]).rows


def test_every_axis_that_says_how_a_cell_crashes_shows_in_the_headings():
    cells = [cell({"after": "a"}), cell({"after": "b"}), cell({"method": "reset", "lose_cache": True})]
    assert tables.tallies(cells).headings[1:] == ["replay after a", "replay after b", "reset, cache lost"]
