"""Unpacking single packages from a recipe's sources, with no root and whatever the host's own release."""

import re
from collections.abc import Sequence
from pathlib import Path

from testbed.base.cancellation import Cancellation
from testbed.base.processes import ToolFailed, run_tool
from testbed.errors import UsageError

# Of the host's settings, these are about its own system. Its proxies and the like still apply.
_FORGOTTEN = (
    "APT::Default-Release",
    "APT::Update::Pre-Invoke",
    "APT::Update::Post-Invoke",
    "APT::Update::Post-Invoke-Success",
)


class NoSuchKernel(UsageError):
    """The sources have no package of that name."""


class Apt:
    """The host's apt, with sources, lists and keys of its own. It fetches the lists at once.

    `keys` is a folder of keys to trust. With `signatures_only` it checks each source, and learns of no package.
    """

    def __init__(
        self,
        sources: Sequence[str],
        keys: Path,
        folder: Path,
        cancellation: Cancellation,
        signatures_only: bool = False,
    ) -> None:
        self._folder, self._cancellation = folder, cancellation
        for name in ("lists/partial", "cache", "empty"):
            (folder / name).mkdir(parents=True)
        (folder / "sources.list").write_text("\n".join(sources) + "\n", "utf-8")
        (folder / "status").touch()
        forgotten = [*_FORGOTTEN, *(["Acquire::IndexTargets"] if signatures_only else [])]
        (folder / "apt.conf").write_text("".join(f"#clear {name};\n" for name in forgotten), "utf-8")
        settings = {
            "APT::Architecture": "amd64",
            "APT::Architectures": "amd64",
            "APT::Get::AllowUnauthenticated": "false",
            "APT::Sandbox::User": "root",  # or, as root, apt's own user could not reach the folder
            "Acquire::AllowInsecureRepositories": "false",
            "Acquire::Languages": "none",
            "Acquire::Retries": "3",
            "Dir::Cache": folder / "cache",
            # Container images turn these off, and then each command reads all the lists again.
            "Dir::Cache::pkgcache": "pkgcache.bin",
            "Dir::Cache::srcpkgcache": "srcpkgcache.bin",
            "Dir::Etc::SourceList": folder / "sources.list",
            "Dir::Etc::SourceParts": folder / "empty",
            "Dir::Etc::PreferencesParts": folder / "empty",
            "Dir::Etc::TrustedParts": keys,
            "Dir::State::Lists": folder / "lists",
            "Dir::State::status": folder / "status",
        }
        self._options = ["-c", str(folder / "apt.conf"), *(f"-o{k}={v}" for k, v in settings.items())]
        self._run("apt-get", "update", "--error-on=any")

    def kernel_packages(self, name: str) -> list[str]:
        """The packages with the files of the kernel that `name` stands for.

        A metapackage depends on the latest `linux-image-RELEASE`. That holds all the files, or in Debian's newer
        packaging depends on three packages which do: the kernel, its modules, and its configuration.
        """
        try:
            printed = self._run("apt-cache", "depends", "-oAPT::Cmd::Pattern-Only=true", name)
        except ToolFailed:
            raise NoSuchKernel(
                f"kernels: the image's sources have no package {name!r}. Check its name."
            ) from None
        if latest := re.search(r"^ +Depends: (linux-image-\S+)", printed, re.MULTILINE):
            return self.kernel_packages(latest[1])
        return [name, *re.findall(r"^ +Depends: (linux-(?:base|binary|modules)-\S+)", printed, re.MULTILINE)]

    def unpack(self, names: Sequence[str], into: Path) -> None:
        self._run("apt-get", "download", *names)
        for archive in self._folder.glob("*.deb"):
            run_tool(["dpkg-deb", "-x", archive, into], self._cancellation)
            archive.unlink()

    def _run(self, tool: str, *words: str) -> str:
        return run_tool([tool, *self._options, *words], self._cancellation, cwd=self._folder)
