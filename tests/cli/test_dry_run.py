"""`testbed run --dry-run`."""

PLAN = """
[workload]
run = "true"
recover = "true"
[matrix]
method = ["replay", "reset"]
lose = [true]
colour = ["[red]"]
[crash]
lose_cache = "{{ lose }}"
[[expect]]
where.method = "reset"
promises = ["intact"]
verdict = "fail"
"""


def test_it_shows_what_each_cell_really_has_and_makes_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # so there is no QEMU
    (tmp_path / "plan.toml").write_text(PLAN)
    run = cli("run", "plan.toml", "--dry-run", "--json", "--out", "out")
    assert run.status == 0 and [path.name for path in tmp_path.iterdir()] == ["plan.toml"]
    facts = [
        [cell[key] for key in ("method", "faults", "schedules", "promises", "expected")] for cell in run.cells
    ]
    assert facts == [
        [
            "replay",
            {},
            ["quiet", "any-order", "commit", "writeback", "both", "slow"],
            ["durable", "intact"],
            "pass",
        ],
        ["reset", {"lose_cache": True}, ["quiet"], ["intact"], "fail"],
    ]
    rows = [" ".join(line.split()) for line in run.stderr.splitlines()]
    assert rows[2:4] == [
        "ext4 true [red] replay none all 6 durable, intact pass",
        "ext4 true [red] reset lose_cache quiet intact fail",
    ]
    assert "name the axis colour" in run.stderr and rows[-1] == "2 cells; nothing was run"
    assert "1 cell;" in cli("run", "plan.toml", "--dry-run", "--only", "method=reset").stdout


def test_it_refuses_what_a_run_would(cli, tmp_path):
    (tmp_path / "plan.toml").write_text(PLAN.replace("colour", "kernal"))
    for words, said in ((["plan.toml"], "Did you mean 'kernel'?"), (["--resume", "."], "no --resume")):
        run = cli("run", "--dry-run", *words)
        assert run.status == 2 and said in run.stderr
