"""The transaction layer, stopped at each of its named points."""

import pytest
from support.destination_rig import journal, pairs


@pytest.mark.parametrize("variant", ["careful", "late-undo", "unsynced-commit"])
def test_every_variant_is_clean_at_its_named_points(tmp_path, variant):
    copies = {}

    def copy(line):
        if line.startswith("point"):
            copies[line] = {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    journal("transaction", "setup", tmp_path)
    journal("transaction", "run", tmp_path, on_mark=copy, variant=variant)
    recovered = []
    for files in copies.values():
        for name, content in files.items():
            (tmp_path / name).write_bytes(content + (b"fees 9" if name == "undo.log" else b""))
        recovered.append(pairs(journal("transaction", "recover", tmp_path))["accounts"])
    assert set(copies["point changed-payee"]["payee"].split()) == {b"10"}
    assert recovered == ["payer=100 payee=0 fees=0"] * 4 + ["payer=89 payee=10 fees=1"]
