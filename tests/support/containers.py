"""Container images, written as the tools of the trade would write them."""

import gzip
import hashlib
import io
import json
import socket
import subprocess
import tarfile
from contextlib import contextmanager
from pathlib import Path

from support.watching import until

from testbed.base.processes import require_tool

_OCI = "application/vnd.oci.image"


def member(name, data=b"", mode=0o644, owner=0, link=None):
    """A name that ends with a slash is a folder."""
    one = tarfile.TarInfo(name)
    one.mode, one.uid, one.gid, one.size, one.linkname = mode, owner, owner, len(data), link or ""
    one.type = tarfile.DIRTYPE if name.endswith("/") else tarfile.SYMTYPE if link else tarfile.REGTYPE
    return one, data


def packed(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for one, data in members:
            archive.addfile(one, io.BytesIO(data))
    return buffer.getvalue()


def busybox():
    """A layer with nothing but /bin. Its links are absolute, as in Alpine."""
    program = require_tool("busybox")
    names = set(subprocess.check_output([program, "--list"], text=True).split()) - {"busybox"}
    links = [member(f"bin/{name}", link="/bin/busybox") for name in sorted(names)]
    return [member("bin/", mode=0o755), member("bin/busybox", Path(program).read_bytes(), 0o755), *links]


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def _config(layers, env, architecture, volumes=()):
    rootfs = {"type": "layers", "diff_ids": list(map(_digest, layers))}
    return json.dumps(
        {
            "os": "linux",
            "architecture": architecture,
            "config": {"Env": env, "Volumes": {path: {} for path in volumes}},
            "rootfs": rootfs,
        }
    ).encode()


def docker_save(path, layers, env=(), architecture="amd64", volumes=()):
    """Each layer is a list of members, or a tar file's bytes."""
    layers = [layer if isinstance(layer, bytes) else packed(layer) for layer in layers]
    files = {f"{number}/layer.tar": layer for number, layer in enumerate(layers)}
    manifest = [{"Config": "config.json", "RepoTags": ["example:latest"], "Layers": list(files)}]
    files |= {
        "config.json": _config(layers, env, architecture, volumes),
        "manifest.json": json.dumps(manifest).encode(),
    }
    path.write_bytes(packed(member(name, data) for name, data in files.items()))
    return path


def oci_archive(path, layers, env=()):
    layers, files = list(map(packed, layers)), {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def blob(kind, data):
        files["blobs/" + _digest(data).replace(":", "/")] = data
        return {"mediaType": f"{_OCI}.{kind}", "digest": _digest(data), "size": len(data)}

    manifest = {
        "schemaVersion": 2,
        "config": blob("config.v1+json", _config(layers, env, "amd64")),
        "layers": [blob("layer.v1.tar+gzip", gzip.compress(layer, 1, mtime=0)) for layer in layers],
    }
    index = {"schemaVersion": 2, "manifests": [blob("manifest.v1+json", json.dumps(manifest).encode())]}
    files["index.json"] = json.dumps(index).encode()
    path.write_bytes(packed(member(name, data) for name, data in files.items()))
    return path


@contextmanager
def registry(folder):
    """Debian's docker-registry on loopback. Yields its address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    storage = {"filesystem": {"rootdirectory": str(folder / "registry")}}
    settings = {"version": "0.1", "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}}
    (folder / "registry.yml").write_text(json.dumps(settings))

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    words = [require_tool("docker-registry"), "serve", folder / "registry.yml"]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            until(listens, server)
            yield f"127.0.0.1:{port}"
        finally:
            server.terminate()
