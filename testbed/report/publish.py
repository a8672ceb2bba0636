"""The files that close a run folder."""

from testbed import store
from testbed.results import RunResult


def publish(folder: store.RunFolder, result: RunResult) -> None:
    folder.write(store.RESULT, result.as_json())
