"""Where the bundled image recipes, workloads and plans are, in a checkout and in a wheel."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = PACKAGE / "_bundled" if (PACKAGE / "_bundled").is_dir() else PACKAGE.parent

CLIENTS = _ROOT / "clients"
IMAGES = _ROOT / "images"
JOURNALS = _ROOT / "journals"
PLANS = _ROOT / "plans"


def named(folder: Path) -> dict[str, Path]:
    """Map each NAME to its `NAME.toml` or `NAME/plan.toml` in one of the folders above. The second may be nested."""
    files = {path.stem: path for path in folder.glob("*.toml")}
    folders = {path.parent.relative_to(folder).as_posix(): path for path in folder.glob("*/**/plan.toml")}
    return dict(sorted((files | folders).items()))
