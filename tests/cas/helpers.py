import hashlib
import os
import random
import sys
from pathlib import Path

from cas.pack import LARGE
from schemas.seals import Seal

PROGRAM = Path(sys.executable).with_name("cas")
BIG = random.Random(0).randbytes(LARGE + 17)
FILES = {"a.txt": b"alpha\n", "empty": b"", "sub/b.txt": b"beta\n" * 50, "sub/weights": BIG}


def digest(data):
    return hashlib.sha256(data).hexdigest()


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def overwrite(path, data):
    path.chmod(0o644)
    path.write_bytes(data)


def flipped(data, at, mask=1):
    return data[:at] + bytes([data[at] ^ mask]) + data[at + 1 :]


def flip(path, at):
    data = path.read_bytes()
    overwrite(path, flipped(data, at % len(data)))


def packs(store):
    return sorted((store.root / "packs").iterdir())


def items(findings):
    return [finding.item for finding in findings]


def seal(store, data, label="split/answer", experiment="x", **where):
    made = Seal(experiment, True, label, digest(data), (digest(data),), **where)
    store.seals.add(made)
    return made


def run_job(store, folder, name, inputs=(), files=None):
    """The records and objects of one finished job; returns its output tree."""
    plan, receipt = store.put_bytes(b"plan"), store.put_bytes(f"receipt of {name}".encode())
    store.ledger.create(f"{name}.claim", plan, holds=inputs)
    output = store.put(write(folder / os.urandom(4).hex(), files or {"out": name.encode()}))
    store.ledger.create(f"{name}.outcome", receipt, holds=[output])
    return output
