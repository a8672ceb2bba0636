"""The root that a sandbox's commands see: a throwaway overlay, with its own /tmp and /run."""

from __future__ import annotations

import os

from agent import linux, paths

_OWN = ("", "data", "dev", "files", "proc", "run", "sys", "tmp")  # the sandbox mounts these itself

_size = ""


def limit_each_layer(size: int) -> None:
    """Otherwise each may take half of the machine's memory."""
    global _size
    _size = f",size={size},nr_inodes={size >> 12}"


def enter(lower: str) -> dict[str, int]:
    """In a mount namespace of its own. Returns each writable layer, open, by its place. /data is left empty."""
    linux.mount("", "/", flags=linux.MS_REC | linux.MS_SLAVE)  # the test disk comes and goes
    linux.mount("tmpfs", paths.SANDBOX, "tmpfs", options="mode=755" + _size)
    os.chdir(paths.SANDBOX)
    for name in ("upper", "work", "root"):
        os.mkdir(name)
    linux.mount(
        "overlay", "root", "overlay", options=f"lowerdir={paths.PAYLOAD}:{lower},upperdir=upper,workdir=work"
    )
    layers = {"": "../upper"}  # by their places, as seen from the new root
    for number, place in enumerate(_other_partitions() if lower == "/" else []):
        _overlay_partition(place, str(number))
        layers[place] = f"../upper{number}"
    os.chdir("root")
    is_container = lower == paths.CONTAINER
    if is_container:
        _make_mount_points()
    linux.mount("proc", "proc", "proc")
    for source, target in (("/sys", "sys"), ("/dev", "dev")):
        linux.mount(source, target, flags=linux.MS_BIND | linux.MS_REC)
    for target, mode in (("tmp", "1777"), ("dev/shm", "1777"), ("run", "755")):
        # An image may have files there, such as a folder for its server's socket.
        if not is_container or target == "dev/shm":
            linux.mount("tmpfs", target, "tmpfs", options="mode=" + mode + _size)
            layers["/" + target] = target
    opened = {place: os.open(layer, os.O_RDONLY) for place, layer in layers.items()}
    if not is_container:
        os.mkdir("run/testbed")
        os.mkdir("run/lock")
        os.chmod("run/lock", 0o1777)
    linux.mount(paths.SHARED, "run/testbed", flags=linux.MS_BIND)
    for target in ("dev", "run/testbed"):
        linux.mount("", target, flags=linux.MS_REMOUNT | linux.MS_BIND | linux.MS_RDONLY)
    if is_container:
        linux.mount("/", "." + paths.TOOLS, flags=linux.MS_BIND)
    if lower == "/" and os.path.ismount("/lib/modules"):
        linux.mount("/lib/modules", "lib/modules", flags=linux.MS_BIND)
    linux.mount(".", "/", flags=linux.MS_MOVE)
    os.chroot(".")
    return opened


def _make_mount_points() -> None:
    for name in ("proc", "sys", "dev", "tmp", "run", "run/testbed"):
        if os.path.islink(name) or not os.path.isdir(name):
            if os.path.lexists(name):
                os.unlink(name)
            os.mkdir(name)
            os.chmod(name, 0o1777 if name == "tmp" else 0o755)


def _other_partitions() -> list[str]:
    """Where a user's system has mounted its /usr, /var, /opt and the like. An overlay of / lacks them."""
    places = set()
    for line in linux.read("/proc/mounts").split("\n"):
        device, place, kind, *_ = line.split(" ")
        place = place.replace("\\040", " ")
        if (
            (device.startswith("/dev/") or kind == "zfs")
            and kind != "erofs"
            and place.split("/")[1] not in _OWN
        ):
            places.add(place)
    return sorted(places)


def _overlay_partition(place: str, name: str) -> None:
    for folder in ("upper", "work"):
        os.mkdir(folder + name)
    os.chmod("upper" + name, os.stat(place).st_mode)
    layers = [layer for layer in (paths.PAYLOAD + place, place) if os.path.isdir(layer)]
    options = f"lowerdir={':'.join(layers)},upperdir=upper{name},workdir=work{name}"
    try:
        linux.mount("overlay", "root" + place, "overlay", options=options)
    except OSError:  # FAT cannot lie under an overlay, and neither can a single file
        linux.mount(place, "root" + place, flags=linux.MS_BIND)
        linux.mount("", "root" + place, flags=linux.MS_REMOUNT | linux.MS_BIND | linux.MS_RDONLY)
