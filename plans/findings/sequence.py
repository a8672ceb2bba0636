"""sequence.py run|recover: the sequence $FINDING of sequences.toml, as a workload."""

import os
import sys
import tomllib

import calls  # type: ignore[import-not-found]

with open("/files/sequences.toml", "rb") as file:
    finding = tomllib.load(file)[os.environ["FINDING"]]

if sys.argv[1] == "run":
    os.umask(0)
    exec(finding["calls"], vars(calls))
    os.system("mark ack files sound; mark point synced")
elif calls.tree() != finding["wrong"] and not calls.is_garbled():
    print("files sound")
