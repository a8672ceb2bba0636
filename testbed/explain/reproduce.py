"""One violation's crash state, rebuilt from a run folder alone. Nothing here writes to that folder."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from testbed.base.cancellation import Cancellation
from testbed.base.slots import Slots
from testbed.crash.session import Study
from testbed.disk.crash_states import CrashState, CrashStateDisk
from testbed.disk.overlay import extents
from testbed.errors import UsageError, suggest
from testbed.judge.evidence import Observation
from testbed.judge.history import History
from testbed.judge.records import breaches, describe
from testbed.judge.verdict import is_strict
from testbed.results import CellResult, Violation
from testbed.store import folder as store
from testbed.store.folder import RunFolder
from testbed.vm.launcher import Launcher
from testbed.workload import capture
from testbed.workload.recovery import Checker

_log = logging.getLogger(__name__)


class Scene:
    def __init__(self, path: Path, name: str) -> None:
        self._run = RunFolder(path.parent if path.is_file() else path)
        self.result, self.violation = _find(path, name)
        self.folder, violation = self._run.cell(self.result.name), self.violation
        if violation.state is None:
            raise UsageError(
                f"{name} was never confirmed, so no crash state was kept for it. Run the plan again."
            )
        if not violation.trace or "/" in violation.trace:
            raise UsageError(f"{path} names a trace outside itself, {violation.trace!r}. Copy it again.")
        self._stored, self._evidence = self.folder.stored(), self.folder.evidence()
        self.witness, self.cell = violation.state, self._stored.cell
        self.model = capture.load_model(self.folder.path, violation.trace)
        state = CrashState(self.witness.upto, self.witness.changes)
        in_range = (
            min(state.upto, violation.cut) >= 0 and max(state.upto, violation.cut) <= self.model.last_cut
        )
        if not in_range or not self.model.is_legal(state, violation.cut):
            raise UsageError(
                f"no power cut in the trace leaves the state that {name} names. Copy {path} again."
            )
        self.disk = CrashStateDisk(self.model, state)

    @contextmanager
    def study(self, cancellation: Cancellation) -> Iterator[Study]:
        archives = [self._run.archive(name) for name in self._stored.archives]
        for archive in archives:
            if not archive.is_file():
                raise UsageError(f"{archive} is missing. Copy the whole run folder.")
        # The archives hold the pip packages as they were then, so none is fetched.
        cell = self.cell.model_copy(update={"guest": self.cell.guest.model_copy(update={"pip": ()})})
        launcher = Launcher(cell, archives, cancellation)
        if launcher.image_digest != self.result.context.image:
            advice = "" if cell.guest.ssh else "; `testbed image import` brings that"
            _log.info(f"this machine's image is not the very one of the run{advice}")
        with (
            tempfile.TemporaryDirectory() as scratch,
            Checker(cell, launcher, Path(scratch) / store.LOG) as checker,
        ):
            yield Study(checker, self.folder.path, Slots(), cancellation)

    def check(self, study: Study) -> tuple[Observation, str | None]:
        """What a fresh check sees, and the judge's sentence if that is still the violation."""
        seen = study.check_state(self.model, self.witness).observation
        base, violation = self._evidence.base, self.violation
        history = History(base.records if base else (), self.model.trace.marks(), self.model.last_cut)
        cut = violation.cut
        for breach in breaches(history, seen, [(cut, cut)], is_strict(self._evidence, history)):
            if (breach.kind, breach.key) == (violation.kind, violation.key):
                return seen, describe(history, seen, breach, cut)
        return seen, None

    def save_disk(self, path: Path) -> None:
        """A sparse raw image, as the power cut left it: no mount has replayed its journal."""
        disk, model = self.disk, self.model
        used = model.base.used(range(disk.size // disk.sector)) | set(model.written)
        try:
            file = path.open("xb")
        except OSError as error:
            raise UsageError(f"cannot create {path}: {error.strerror}. Name a new file.") from None
        try:
            with file:
                file.truncate(disk.size)
                for offset, data in extents(disk, used):
                    file.seek(offset)
                    file.write(data)
        except BaseException:
            os.unlink(path)
            raise


def _find(path: Path, name: str) -> tuple[CellResult, Violation]:
    result = store.read_result(path)
    known = {violation.id: (cell, violation) for cell in result.cells for violation in cell.violations}
    if found := known.get(name.lower()) or known.get(f"v{name}"):
        return found
    if not known:
        raise UsageError(f"{path} has no violations, so there is nothing to inspect. Name another run.")
    choice = suggest("", known) if len(known) <= 12 else f"Choose from v1 to v{len(known)}."
    raise UsageError(f"{path} has no violation {name!r}. {choice}")
