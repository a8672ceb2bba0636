"""Three etcd members that talk over loopback, each with its own folder, under the setting that $SETTING names."""

import base64
import json
import os
import socket
import sys
import time

from marker import mark

MEMBERS = {"first": 2380, "second": 2480, "third": 2580}  # each with its port for peers

Answer = dict[str, list[dict[str, str]]]  # as far as it is read


def start_member(name: str) -> int:
    peers, clients = (f"http://127.0.0.1:{port}" for port in (MEMBERS[name], MEMBERS[name] - 1))
    cluster = ",".join(f"{other}=http://127.0.0.1:{port}" for other, port in MEMBERS.items())
    options = ["--name", name, "--data-dir", f"/data/{name}/etcd", "--initial-cluster", cluster]
    options += ["--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers]
    options += ["--listen-client-urls", clients, "--advertise-client-urls", clients]
    options += ["--logger", "zap", "--log-level", "error"]
    if os.environ["SETTING"] != "defaults":
        options.append(f"--{os.environ['SETTING']}")
    return os.posix_spawnp("etcd", ["etcd", *options], {}, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])


class Cluster:
    """The members that have been started. Requests go to the last of them."""

    def __init__(self, *names: str) -> None:
        self._members: dict[int, str] = {}
        for name in names:
            self.add(name)

    def add(self, name: str) -> None:
        self._members[start_member(name)] = name
        self._client_port = MEMBERS[name] - 1

    def put(self, key: str, value: str) -> None:
        self._ask("put", key=key, value=value)

    def read_all(self) -> dict[str, str]:
        """A read is answered only once a majority has a leader."""
        found = self._ask("range", key="\0", range_end="\0").get("kvs", [])
        return {decoded(one["key"]): decoded(one["value"]) for one in found}

    def _ask(self, verb: str, **fields: str) -> Answer:
        """Asks again while the cluster starts, or changes its leader. To repeat a put is harmless."""
        body = json.dumps({name: base64.b64encode(text.encode()).decode() for name, text in fields.items()})
        while (answer := post(self._client_port, f"/v3/kv/{verb}", body)) is None:
            if ended := os.waitpid(-1, os.WNOHANG)[0]:
                sys.exit(f"the member {self._members[ended]} has exited")
            time.sleep(0.1)
        return answer


def post(port: int, path: str, body: str) -> Answer | None:
    """A plain socket, since http.client takes long to load under emulation."""
    try:
        with socket.create_connection(("127.0.0.1", port)) as server:
            server.sendall(f"POST {path} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            head, _, answer = server.makefile("rb").read().partition(b"\r\n\r\n")
    except ConnectionError:
        return None
    return json.loads(answer) if head.split()[1:2] == [b"200"] else None


def decoded(text: str) -> str:
    return base64.b64decode(text).decode()


def setup() -> None:
    Cluster(*MEMBERS).put("key0", "v0")


def run() -> None:
    cluster = Cluster(*MEMBERS)
    cluster.read_all()
    mark("point", "ready")
    for key, value in [("key1", "v1"), ("key2", "v2")]:
        mark("begin", key, value)
        cluster.put(key, value)
        mark("ack", key, value)


def recover() -> None:
    """Among three, the election decides whether a put that only one has is kept. Among two, the longer log wins."""
    cluster = Cluster("first", "second")
    kept = cluster.read_all()
    cluster.add("third")
    if cluster.read_all() != kept:
        sys.exit("the third member does not agree with the others")
    for key, value in kept.items():
        print(key, value)


if __name__ == "__main__":
    {"setup": setup, "run": run, "recover": recover}[sys.argv[1]]()
