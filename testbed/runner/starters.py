"""The files that `testbed init` writes."""

from dataclasses import dataclass
from pathlib import Path
from string import Template

from testbed.base import bundled


@dataclass(frozen=True)
class Language:
    """A folder of clients/, with a client for marks and a small program that uses it."""

    client: str
    guest: str  # the plan's table
    run: str
    build: str = ""  # on the host, in that folder. A compiler in an emulated guest would take minutes


_BUILT = 'files = ["store"]'
LANGUAGES = {
    "c": Language("marks.h", _BUILT, "/files/store", "cc -static -g -o store store.c"),
    "go": Language("marks.go", _BUILT, "/files/store", "CGO_ENABLED=0 go build -o store store.go marks.go"),
    "rust": Language("marks.rs", _BUILT, "/files/store", "rustc -g -C target-feature=+crt-static store.rs"),
    "java": Language(
        "Marks.java",
        'packages = ["default-jre-headless"]\nfiles = ["classes"]',
        "java -XX:TieredStopAtLevel=1 -cp /files/classes Store",
        "javac --release 17 -d classes Store.java Marks.java",
    ),
    "node": Language(
        "marks.cjs", 'packages = ["nodejs"]\nfiles = ["store.cjs", "marks.cjs"]', "node /files/store.cjs"
    ),
}


def files(language: str | None) -> dict[str, bytes]:
    """By their names. With no language, the program is a shell script, and makes no marks."""
    if not language:
        return _contents(bundled.PLANS / "starter")
    plan = Template((bundled.CLIENTS / "plan.toml.in").read_text("utf-8")).substitute(
        vars(LANGUAGES[language])
    )
    return {"plan.toml": plan.encode(), **_contents(bundled.CLIENTS / language)}


def _contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir()) if path.is_file()}
