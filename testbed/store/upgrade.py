"""Reading a JSON file of any released format. It is upgraded in memory, one format at a time, and never rewritten.

A file names its format in the field `format`. One that has no such field is of format 1.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from testbed.errors import NewerFormat, UsageError
from testbed.results import FORMAT

T = TypeVar("T")

# A step is given the schema that the file is read as, and the file's JSON. It returns the JSON in the next format.
Step = Callable[[object, Any], Any]

STEPS: dict[
    int, Step
] = {}  # by the format that each starts from; there is one for each format below `FORMAT`


def read(path: Path, schema: type[T]) -> T:
    with reading(path):
        data = path.read_bytes()
        document = json.loads(data)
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
        for older in range(version, FORMAT):
            document = STEPS[older](schema, document)
        return TypeAdapter(schema).validate_json(data if version == FORMAT else json.dumps(document))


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
