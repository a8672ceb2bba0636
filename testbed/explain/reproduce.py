"""One violation's crash state, rebuilt from a run folder alone. Nothing here writes to that folder."""

import logging
import os
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from testbed.base.cancellation import Cancellation
from testbed.check.runner import RecoveryRunner
from testbed.crash.registry import method_named
from testbed.disk.crash_states import CrashStateDisk
from testbed.disk.overlay import extents
from testbed.errors import UsageError, suggest
from testbed.judge.evidence import Execution, Observation
from testbed.results import CellResult, Violation
from testbed.spaces.registry import space_of
from testbed.spaces.space import StateSpace, state_of
from testbed.store import folder as store
from testbed.store import rejudge
from testbed.store.cell_folder import LOG
from testbed.store.folder import RunFolder
from testbed.vm.launcher import Launcher
from testbed.vm.systems import images
from testbed.workload.cell_guest import CellGuest

_log = logging.getLogger(__name__)


class Reproducer:
    """Rebuilds the crash state of one stored violation, to check it again or to save it as a disk image."""

    def __init__(self, path: Path, name: str) -> None:
        self._run = RunFolder(path.parent if path.is_file() else path)
        self.result, self.violation = _find(path, name)
        self.folder, violation = self._run.cell(self.result.name), self.violation
        if violation.reproducer:
            plan = shlex.quote(str(self._run.path / violation.reproducer))
            raise UsageError(
                f"{name} is from a generated workload, which keeps no disk. "
                f"Run `testbed run {plan}`, and inspect that run."
            )
        if violation.state is None:
            raise UsageError(
                f"{name} was never confirmed, so no crash state was kept for it. Run the plan again."
            )
        self._job, evidence = self.folder.job(), self.folder.evidence()
        self.witness, self.cell = violation.state, self._job.cell
        self.model = self.folder.crash_model(violation.trace)
        state = state_of(self.witness)
        in_range = (
            min(state.upto, violation.cut) >= 0 and max(state.upto, violation.cut) <= self.model.last_cut
        )
        if not in_range or not self.model.is_legal(state, violation.cut):
            raise UsageError(
                f"no power cut in the trace leaves the state that {name} names. Copy {path} again."
            )
        own = replace(evidence, executions=[Execution(violation.trace)])
        self._oracle = rejudge.oracle_for(self.folder, own, method_named(evidence.method).traits)

    @contextmanager
    def recovery(self, cancellation: Cancellation) -> Iterator[RecoveryRunner]:
        """A guest like the run's, with the files that the run had."""
        self._run.require_archives(self._job.files)
        archives = [self._run.archive(name) for name in self._job.archives]
        # The archives hold the pip packages as they were then, so none is fetched.
        cell = self.cell.model_copy(update={"guest": self.cell.guest.model_copy(update={"pip": ()})})
        launcher = Launcher(cell, archives, cancellation)
        if launcher.image_digest != self.result.context.image:
            advice = "; `testbed image import` brings that" if images(cell, cancellation) else ""
            _log.info(f"this machine's image is not the very one of the run{advice}")
        with (
            tempfile.TemporaryDirectory() as scratch,
            CellGuest(cell, launcher, Path(scratch) / LOG) as guest,
        ):
            yield RecoveryRunner(guest)

    def space(self, recovery: RecoveryRunner) -> StateSpace:
        return space_of(self.cell).load(recovery, self.folder, self.violation.trace)

    def check(self, recovery: RecoveryRunner) -> tuple[Observation, str | None]:
        """What a fresh check sees, and the anomaly in words if that is still the violation."""
        seen, violation = self.space(recovery).check(recovery, self.witness), self.violation
        anomaly = self._oracle.find((violation.kind, violation.key), violation.trace, seen, violation.cut)
        return seen, self._oracle.describe(anomaly, violation.trace, seen, violation.cut) if anomaly else None

    def save_disk(self, path: Path) -> None:
        """A sparse raw image, as the power cut left it: no mount has replayed its journal."""
        if not self.cell.has_disk:
            raise UsageError(
                f"a crash state of {self.cell.space} is a tree of files, and has no disk. Look at it with --shell."
            )
        disk, model = CrashStateDisk(self.model, state_of(self.witness)), self.model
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
