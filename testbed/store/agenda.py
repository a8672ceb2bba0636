"""The agenda: the list of a run's cells, which lets `--resume` go on without reading the plan again."""

import os
from dataclasses import dataclass

from testbed.base.files import sha256
from testbed.errors import UsageError
from testbed.results import RunContext
from testbed.store import convert, schema, upgrade
from testbed.store.folder import AGENDA, RunFolder
from testbed.store.job import Job


@dataclass
class Agenda:
    """Every cell of a run. It is saved before the first of them starts."""

    context: RunContext
    jobs: list[Job]

    def save(self, folder: RunFolder) -> None:
        cells = [
            schema.AgendaEntry(
                cell=convert.store_cell(job.cell), archives=list(job.archives), trace=job.trace, data=job.data
            )
            for job in self.jobs
        ]
        folder.write(AGENDA, schema.AgendaFile(context=self.context, cells=cells).model_dump_json())


def read_agenda(folder: RunFolder) -> Agenda:
    """Read a run's agenda, and check that the archives which it names are whole."""
    if not os.path.isfile(folder.path / AGENDA):
        raise UsageError(f"{folder.path} has no {AGENDA}. Give --resume the folder of a run.")
    stored = upgrade.read(folder.path / AGENDA, schema.AgendaFile)
    with upgrade.reading(folder.path / AGENDA):
        jobs = [
            Job(convert.load_cell(entry.cell), entry.archives, entry.trace, entry.data)
            for entry in stored.cells
        ]
    for name in {name for job in jobs for name in job.files}:
        path = folder.archive(name)
        if not path.is_file() or sha256(path) != path.stem:
            raise UsageError(f"{path} is missing or was changed. Copy it again, or run the plan anew.")
    return Agenda(stored.context, jobs)
