"""The corpus: small programs in corpus/, each with one planted fault on the line that is marked `the fault`.

Each changes its own directory from old to new. Its first lines give the `cause` that is right. They may also give a
`setup` and a `recover` other than the usual ones, the `schedule` and the `checks` that it needs, and compiler `flags`.
"""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import tomli_w

CORPUS = Path(__file__).with_name("corpus")

_COMPILERS = {
    ".c": ["gcc", "-g", "-w"],
    ".cpp": ["g++", "-g", "-w"],
    ".rs": ["rustc", "-g"],
    ".go": ["go", "build"],
}
_INTERPRETERS = {".py": "python3 -IS", ".sh": "sh", ".bash": "bash"}


@dataclass(frozen=True)
class Program:
    path: Path
    line: int
    cause: str
    setup: str = "echo old > value"
    recover: str = "cat value"
    schedule: str = "quiet"
    checks: str = "0"
    flags: str = ""

    @classmethod
    def read(cls, path):
        text = path.read_text()
        (line,) = [number for number, said in enumerate(text.split("\n"), 1) if said.endswith(" the fault")]
        return cls(path, line, **dict(re.findall(r"(?m)^(?:#|//) ([a-z]+): (.*)$", text)))

    @property
    def name(self):
        return self.path.stem

    def build(self, folder):
        """Put it in the folder, and return the command that runs it in a guest."""
        if interpreter := _INTERPRETERS.get(self.path.suffix):
            shutil.copy(self.path, folder)
            return f"{interpreter} /files/{folder.name}/{self.path.name}"
        include = ["-I", CORPUS] if self.path.suffix in (".c", ".cpp") else []
        words = [
            *_COMPILERS[self.path.suffix],
            *self.flags.split(),
            *include,
            "-o",
            folder / self.name,
            self.path,
        ]
        subprocess.run(words, check=True, env={**os.environ, "GOCACHE": str(folder.with_name("go-cache"))})
        return f"/files/{folder.name}/{self.name}"

    def mistakes_in(self, cell):
        """What is wrong with the explanations of its violations."""
        found = {
            (v["cause"], Path(v["source"] or "").name) for v in cell["violations"] if v["key"] == self.name
        }
        return [] if found == {(self.cause, f"{self.path.name}:{self.line}")} else [(self.name, found)]


PROGRAMS = {path.stem: Program.read(path) for path in sorted(CORPUS.glob("*_*.*"))}


def plan_for(programs, folder, crash=None):
    """Build them in the folder, and return the text of a plan that runs one after the other."""
    (built := folder / "programs").mkdir(exist_ok=True)
    run = [
        f"mark begin {one.name} new; (cd {one.name}; {one.build(built)}); mark ack {one.name} new"
        for one in programs
    ]
    workload = {
        "setup": "\n".join(f"(mkdir {one.name}; cd {one.name}; {one.setup})" for one in programs),
        "run": "\nsync\n".join(run),
        "recover": "\n".join(f"cd /data/{one.name}; echo {one.name} $({one.recover})" for one in programs),
    }
    crash = crash or {
        "schedules": programs[0].schedule,
        "checks": max(int(one.checks) for one in programs),
        "restart": False,
    }
    return tomli_w.dumps({"guest": {"files": [str(built)]}, "workload": workload, "crash": crash})
