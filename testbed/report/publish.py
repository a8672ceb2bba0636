"""The files that close a run folder."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from testbed.base.text import printable
from testbed.errors import reason_for
from testbed.report.export import junit
from testbed.report.html import page as html
from testbed.results import RunResult
from testbed.store import folder as store
from testbed.store import manifest


def publish(folder: store.RunFolder, result: RunResult) -> None:
    """The result comes first, and nothing after it can fail the run."""
    folder.write(store.RESULT, result.as_json())
    for name, render in ((store.JUNIT, junit.render), (store.REPORT, html.render)):
        with _optional(folder, name):
            folder.write(name, render(result, folder.path))
    with _optional(folder, store.MANIFEST):
        manifest.write(folder)


@contextmanager
def _optional(folder: store.RunFolder, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        with suppress(OSError):
            (folder.path / name).unlink()  # a resumed run must not keep the one from before
        message = f"testbed: {name} was not written, though {store.RESULT} is whole: {reason_for(error)}"
        logging.getLogger("testbed").warning("%s", printable(message))
