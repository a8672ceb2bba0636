"""Running a shell command in a guest, and handling its output, marks and connections."""

import selectors
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum

from pydantic import BaseModel, ValidationError

from testbed.base import limits, text
from testbed.errors import GuestLost, Inconclusive, SupervisorFailed
from testbed.trace import marks
from testbed.trace.marks import Mark
from testbed.vm.agent import outside
from testbed.vm.agent.channel import Channel
from testbed.vm.agent.outside import OutsideFile as OutsideFile
from testbed.vm.agent.tunnel import Tunnel

_KEPT_BYTES = 64 * limits.KiB
_END_SECONDS = 60


class Hung(GuestLost):
    """The guest did not answer in time. During a check, the crash state may be the cause."""


class Stop(Enum):
    """What a callback returns to end the wait."""

    HOLD = 1  # the `mark` call blocks, so that thread is stopped there at the crash
    ANSWER = 2  # the `mark` call returns


@dataclass(frozen=True)
class Resumption:
    """What the kernel is to do before a paused supervisor goes on."""

    steps: Sequence[str] = ()
    file: str | None = None  # the only one to write back; each character is a byte of its path
    # The call that has returned gets a sync: the supervisor is to say when its turn has come.
    adds: bool = False
    syncs: Sequence[tuple[str, str]] = ()  # to make now: each call's name, and such a path


@dataclass(frozen=True)
class Supervisor:
    """The program under which a command runs. Its record goes to the command's `on_calls`."""

    program: bytes
    options: Sequence[str]
    on_pause: Callable[[], Resumption]
    on_synced: Callable[[int], None]  # gets the result of each of its syncs
    is_piecewise: bool = False  # that is its only step
    withheld: str = ""  # the file that this step leaves alone, as `PiecewiseNotes` names it
    powered: Sequence[int] = ()  # the volumes that keep their power


class PiecewiseNotes(BaseModel):
    """What the agent saw at the steps `piecewise` of one command."""

    overlapping: list[str] = []  # each of these files had unsynced data at the same time as another
    most_at_once: int = 0
    was_too_late: bool = False  # a long append, or writes to two files, were synced between two steps
    has_withheld: bool = False  # it found that file


@dataclass(frozen=True)
class Command:
    """A shell command to run in a guest, with the callbacks that receive what it does."""

    line: str
    environment: Mapping[str, str] = field(default_factory=dict)
    ports: Mapping[int, int] = field(default_factory=dict)  # guest loopback port -> host port
    terminal: bool = False
    on_mark: Callable[[Mark], Stop | None] | None = None  # runs before the mark is answered
    on_stdout: Callable[[bytes], Stop | None] | None = None
    # Gets the supervisor's record, until the command has ended. It runs before each mark, even with no data.
    on_calls: Callable[[bytes], None] | None = None
    supervisor: Supervisor | None = None
    is_our_own: bool = False  # it needs the agent's Python, and nothing of the workload's root
    lists_outside: bool = False  # see `Running.outside`
    # With that: files to put outside the test disk first, by path. With no content, the path is only watched.
    plants: Mapping[str, bytes | None] = field(default_factory=dict)


class Running:
    """A command that has been started in a guest. Its callbacks run only while a method here waits."""

    def __init__(
        self, channel: Channel, command: Command, root: str, last_request: Callable[[], float]
    ) -> None:
        self.status: int | None = None  # None until it exits
        self.out_of_memory = False  # known after `end`
        # With `lists_outside`, after `end`: what it changed outside the test disk, up to a limit.
        self.outside: tuple[OutsideFile, ...] = ()
        self.piecewise = PiecewiseNotes()  # known after `end`
        self.refused_mark: str | None = None
        self._channel, self._command, self._last_request = channel, command, last_request
        self._output = {"stdout": b"", "stderr": b""}
        self._tunnel = Tunnel(channel, command.ports)
        self._done = self._ending = self._killed = False
        self._hears_marks = True
        self._provoking = self._printed = 0
        request = {"command": command.line, "environment": dict(command.environment), "root": root}
        request["outside"] = "yes" if command.lists_outside else ""
        supervisor = command.supervisor
        if supervisor and supervisor.is_piecewise:
            request |= {"piecewise": "yes", "withheld": supervisor.withheld}
        lists = {"ports": list(command.ports), "supervisor": list(supervisor.options) if supervisor else []}
        plants = {
            path: None if data is None else data.decode("latin-1") for path, data in command.plants.items()
        }
        lists["powered"] = list(supervisor.powered) if supervisor else []
        flags = {"terminal": command.terminal, "supervised": bool(supervisor)}
        program = channel.unless_sent(supervisor.program) if supervisor else b""
        channel.send({"op": "execute", "plants": plants, **flags, **lists, **request}, program)

    @property
    def output(self) -> str:
        """The end of what it printed, safe to show."""
        return "\n".join(filter(None, (text.tail(text.decode(data), 15) for data in self._output.values())))

    @property
    def errors(self) -> str:
        return text.tail(text.decode(self._output["stderr"]), 15)

    def wait(self, seconds: float, idle_seconds: float | None = None) -> bool:
        """Wait until it exits or a callback says to stop. Return False on a timeout or an idle timeout."""
        started = active = time.monotonic()
        while self.status is None and not self._done:
            deadline = started + seconds
            if idle_seconds is not None:
                deadline = min(deadline, max(active, self._last_request()) + idle_seconds)
            if time.monotonic() > deadline:
                return False
            if message := self._channel.receive(deadline):
                active = time.monotonic()
                if self._handle(*message):
                    break
        return True

    def linger(self, seconds: float) -> bool:
        """Keep serving the processes that it left running. Return True if a callback says to stop."""
        deadline = time.monotonic() + seconds
        while not self._done and (message := self._channel.receive(deadline)):
            if self._handle(*message):
                return True
        return False

    def provoke(self, steps: Sequence[str]) -> None:
        """Ask for journal commits and write-back. No mark is answered until they are done."""
        if steps:
            self._provoking += 1
            self._channel.send({"op": "provoke"}, " ".join(steps).encode())

    def collect_calls(self, seconds: float) -> None:
        """The calls so far come in front of any answer, so this asks for a step that does nothing."""
        self._provoking += 1
        self._channel.send({"op": "provoke"})
        self.await_provoked(seconds)

    def await_provoked(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._provoking > 0:
            if not (message := self._channel.receive(deadline)):
                raise Hung(f"the guest did not finish a provoked commit or write-back in {seconds:.0f} s.")
            self._handle(*message)

    def end(self, kill: bool = False, hears_marks: bool = False) -> None:
        """End its processes: SIGTERM then SIGKILL, or with `kill`, SIGKILL at once.

        Only `on_calls` still runs, unless it `hears_marks`.
        """
        self._hears_marks = hears_marks
        self._ending, self._killed = True, kill
        self._channel.send({"op": "end", "kill": kill})
        try:
            self.linger(_END_SECONDS)
        finally:
            self.abandon()
        if not self._done:
            raise Hung("a process in the guest did not die, even of SIGKILL.")

    def type(self, keys: bytes, rows: int, columns: int) -> None:
        """Send input to a command that has a terminal, along with the terminal's size."""
        self._channel.send({"op": "data", "window": f"{rows} {columns}"}, keys)

    @contextmanager
    def also_watching(self, fd: int, readable: Callable[[], None]) -> Iterator[None]:
        """Within this block, every wait calls `readable` when the file has something to read."""
        self._channel.selector.register(fd, selectors.EVENT_READ, readable)
        try:
            yield
        finally:
            self._channel.selector.unregister(fd)

    def abandon(self) -> None:
        """Close the host's side without telling the guest, as is needed after a reset."""
        self._tunnel.close()

    def _handle(self, message: Mapping[str, object], blob: bytes) -> Stop | None:
        length = message.get("calls")
        if isinstance(length, int):  # any message may have calls in front
            calls, blob = blob[:length], blob[length:]
            if self._command.on_calls:
                self._command.on_calls(calls)
        return self._handle_event(message, blob)

    def _handle_event(self, message: Mapping[str, object], blob: bytes) -> Stop | None:
        match message.get("event"):
            case "stdout" | "stderr" as stream:
                return self._on_output(str(stream), blob)
            case "mark":
                return self._on_mark(blob)
            case "provoked":
                self._provoking -= 1
            case "calls" if self._command.on_calls:
                pass
            case "paused" if self._command.supervisor:
                then = Resumption() if self._ending else self._command.supervisor.on_pause()
                request = {
                    "op": "resume",
                    "steps": " ".join(then.steps),
                    "syncs": then.syncs,
                    "adds": then.adds,
                }
                self._channel.send(request, (then.file or "").encode("latin-1"))
            case "synced" if self._command.supervisor and isinstance(result := message.get("result"), int):
                self._command.supervisor.on_synced(result)
            case "connect":
                self._tunnel.connect(message.get("connection"), message.get("port"))
            case "data":
                self._tunnel.to_host(message.get("connection"), blob)
            case "exit" if isinstance(status := message.get("status"), int):
                self.status = self.status if self._ending else status
            case "done" if "error" not in message:
                self._done, self.out_of_memory = True, bool(message.get("oom"))
                try:
                    self.piecewise = PiecewiseNotes.model_validate(message.get("piecewise", {}))
                except ValidationError:
                    raise GuestLost("the agent failed: a malformed message") from None
                if self._command.lists_outside:
                    self.outside = outside.parse(message.get("outside"), blob)
                if not self._ending and self._command.supervisor and not self.out_of_memory:
                    raise SupervisorFailed("the supervisor died")
                if not self._ending:
                    raise Inconclusive(f"the guest ran out of memory. Raise [guest] memory.\n{self.output}")
            case _:
                raise GuestLost(
                    f"the agent failed: {text.tail(str(message.get('error', 'a malformed message')))}"
                )
        return None

    def _on_output(self, stream: str, data: bytes) -> Stop | None:
        self._output[stream] = (self._output[stream] + data)[-_KEPT_BYTES:]
        self._printed += len(data)
        if self._printed > limits.LOG_BYTES and not self._ending:
            raise Inconclusive(
                f"a command printed over {limits.LOG_BYTES >> 20} MiB. Have it print less.\n{self.output}"
            )
        if stream != "stdout" or not self._hears_marks or not self._command.on_stdout:
            return None
        return self._command.on_stdout(data)

    def _on_mark(self, line: bytes) -> Stop | None:
        if self._killed:
            return None  # with an answer, a dying thread could still write a value that the trace lacks
        try:
            mark = marks.parse(line)
        except ValueError as error:
            self.refused_mark = self.refused_mark or f"{text.quoted(text.decode(line))}: {error}"
            self._channel.send({"op": "reply"}, f"error {error}\n".encode())
            return None
        stop = self._command.on_mark(mark) if self._command.on_mark and self._hears_marks else None
        if stop != Stop.HOLD:
            self._channel.send({"op": "reply"}, b"ok\n")
        return stop
