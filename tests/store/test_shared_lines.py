"""Observations that are mostly alike are stored once."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from testbed.judge.evidence import Baseline, Evidence, Observation
from testbed.store import convert, schema, shared_lines

FILE = TypeAdapter(schema.EvidenceFile)


def growing(count):
    """The keys are sorted as text, so a new one may come anywhere. The last line always differs."""
    logs = [(*sorted((f"r{n}", "v") for n in range(size)), ("count", str(size))) for size in range(count)]
    states = tuple("".join(f"{key} {value}\n" for key, value in log) for log in logs)
    seen = [Observation(records=log, state=state) for log, state in zip(logs, states, strict=True)]
    return Evidence("replay", Baseline(states=states), observations=seen[::2] + seen[1::2][::-1])


def stored(evidence):
    return FILE.dump_json(convert.store_evidence(evidence), exclude_defaults=True)


def test_the_evidence_of_a_growing_log_grows_in_step_with_it_and_reads_back():
    evidence = growing(300)
    assert len(stored(evidence)) < 12 * len(stored(growing(30)))
    loaded = convert.load_evidence(FILE.validate_json(stored(evidence)))
    assert loaded.baseline.states == evidence.baseline.states
    assert [(one.records, one.state) for one in loaded.observations] == [
        (one.records, one.state) for one in evidence.observations
    ]


@given(st.lists(st.sampled_from("ab"), max_size=60), st.lists(st.sampled_from("ab"), max_size=30))
def test_any_lines_read_back(lines, other):
    for given_lines in (lines, [*other, *lines, *other]):
        assert shared_lines.unpacked(list(shared_lines.packed(given_lines, other)), other) == given_lines


@pytest.mark.parametrize(
    "observations",
    [
        '[{"like": 0}]',
        '[{"like": 5}]',
        '[{"records": [[0, 1]]}]',
        '[{"records": [["k", "v"]]}, {"like": 0, "records": [[0, 1], [0, 1]]}]',
    ],
)
def test_a_reference_to_nothing_is_refused(observations):
    with pytest.raises(ValueError, match="refers to"):
        convert.load_evidence(FILE.validate_json(f'{{"method": "replay", "observations": {observations}}}'))
