import subprocess
import sys
import time
from pathlib import Path

import sandbox

PROJECT = Path(sandbox.__file__).parents[1]
PROBE = """
import sandbox
try:
    print(sandbox.probe())
except sandbox.SandboxError as error:
    print(error)
"""


def python(code):
    return [sys.executable, "-c", code]


def output(command, cwd=PROJECT, **options):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def processes():
    """Each living process's parent and command line, by pid."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            state, parent = (folder / "stat").read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                found[int(folder.name)] = int(parent), (folder / "cmdline").read_bytes()
        except OSError:
            continue
    return found


def descendants(root):
    table, found = processes(), {root: b""}
    while new := {
        pid: line for pid, (parent, line) in table.items() if parent in found and pid not in found
    }:
        found |= new
    del found[root]
    return found


def programs(root, prefixes=(b"/python\0",)):
    """The sandboxed programs below `root`. A keeper adopts orphans, so none can hide."""
    return [pid for pid, line in descendants(root).items() if line.startswith(prefixes)]


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def announced(root):
    """Wait for the program below `root` that has created /tmp/running, and return its pid."""
    return eventually(
        lambda: [pid for pid in programs(root) if Path(f"/proc/{pid}/cwd/running").exists()]
    )[0]
