"""Reading a JSON file of any released format. It is upgraded in memory, one format at a time, and never rewritten.

A run's `result.json` and `agenda.json` name their format in a field. The files of its cells have the run's format.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from testbed.errors import NewerFormat, UsageError
from testbed.results import FORMAT
from testbed.store.schema import AgendaFile, CellFile

T = TypeVar("T")

# A step is given the schema that the file is read as, and the file's JSON. It returns the JSON in the next format.
Step = Callable[[object, Any], Any]


def _add_schedules(schema: object, document: Any) -> Any:
    """A cell of format 1 had one execution, with no supervisor. The new fields of other files have defaults."""
    for entry in document["cells"] if schema is AgendaFile else [document] if schema is CellFile else []:
        entry["cell"] = {"schedules": [], "notes": [], **entry["cell"]}
        entry["cell"]["crash"] = {"schedules": None, **entry["cell"]["crash"]}
    return document


# By the format that each starts from. There is one for each format below `FORMAT`. A step leaves alone what is
# in the next format already, since `--resume` upgrades a run's files one by one.
STEPS: dict[int, Step] = {1: _add_schedules}


def read(path: Path, schema: type[T], run_format: int | None = None) -> T:
    """`run_format` is for the file of a cell, which does not name its own."""
    with reading(path):
        data = path.read_bytes()
        document = json.loads(data)
        version = run_format or _format(path, document)
        for older in range(version, FORMAT):
            try:
                document = STEPS[older](schema, document)
            except (LookupError, TypeError):
                raise ValueError(f"it is not laid out as format {older}") from None
        return TypeAdapter(schema).validate_json(data if version == FORMAT else json.dumps(document))


def format_of(path: Path) -> int:
    """The format that a run's `result.json` or `agenda.json` names."""
    with reading(path):
        return _format(path, json.loads(path.read_bytes()))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever is wrong with this file into a message that names it."""
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"cannot read {path}: {error.strerror}. Give the folder of a finished run."
        ) from None
    except (ValueError, RecursionError) as error:
        cause = str(error)
        if isinstance(error, ValidationError):
            cause = "{}: {}".format(".".join(map(str, error.errors()[0]["loc"])), error.errors()[0]["msg"])
        raise UsageError(f"{path} is not as the testbed wrote it ({cause}). Copy it again.") from None


def _format(path: Path, document: object) -> int:
    fields = document if isinstance(document, dict) else {}
    if "error" in fields and not fields.get("cells"):  # what --json prints when a run cannot start
        raise UsageError(f"{path} is from a run that gave no results: {fields['error']}")
    version = fields.get("format", 1)
    if not isinstance(version, int) or version < 1:
        raise ValueError(f"{version!r} is not a format")
    if version > FORMAT:
        raise NewerFormat(
            f"{path} has format {version}, and this release reads {FORMAT}. Upgrade the testbed."
        )
    return version
