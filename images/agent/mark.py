"""The `mark` command: it returns once the host has placed the mark in the trace."""

import _socket  # `socket` would add a tenth of a second of imports in an emulated guest
import sys


def letters(seed: int, count: int) -> str:
    """For the values of operations, which must not compress to nothing. The same seed gives the same letters."""
    found = []
    for _ in range(count):
        seed = (seed * 6364136223846793005 + 1442695040888963407) % 2**64
        found.append(chr(ord("a") + (seed >> 33) % 26))
    return "".join(found)


def main(words: list[str]) -> str:
    """What went wrong, if anything."""
    if words[:1] == ["letters"]:
        if len(words) != 3 or not all(map(str.isdecimal, words[1:])):
            return "letters takes a seed and a count, both whole numbers"
        sys.stdout.write(letters(*map(int, words[1:])))
        return ""
    if "--evidence" in words[:-1]:
        at = words.index("--evidence")
        label, words = words[at : at + 2], words[:at] + words[at + 2 :]
    else:
        label = []
    if any(len(word.split()) != 1 for word in words[:2] + label) or any("\n" in word for word in words):
        return "a KEY is one word, and a VALUE is one line"
    line = " ".join(words[:1] + label + words[1:]) + "\n"
    host = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        host.connect("/run/testbed/marks")
        host.sendall(line.encode("utf-8", "surrogateescape"))
        reply = host.recv(4096).decode().strip()
    except OSError as error:
        return f"cannot reach the host: {error}"
    return "" if reply == "ok" else reply.removeprefix("error ") or "the host did not answer"


if __name__ == "__main__":
    problem = main(sys.argv[1:])
    sys.exit("mark: " + problem if problem else 0)
