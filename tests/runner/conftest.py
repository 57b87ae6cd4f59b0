import json
import os
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent

import pytest

from cas import Store

BIN = Path(sys.executable).parent

STEPS_HEADER = """\
import os, sys, time
from pathlib import Path
from runner import *

def mark(name):
    '''Note, outside the store, that this code ran.'''
    with open(os.environ["MARKS"], "a") as marks:
        marks.write(f"{name}\\n")

def wait_for(name):
    while name not in Path(os.environ["MARKS"]).read_text().split():
        time.sleep(0.01)
"""

WORDS_STEPS = """
@stage
def split(job: Job, corpus: Path) -> None:
    mark("split")
    first, *rows = corpus.read_text().splitlines()
    (job.out / "rows.txt").write_text("\\n".join(rows))
    (job.out / "answer.txt").write_text(first)

@stage
def count(job: Job, rows: Path, *, word: str) -> None:
    mark(f"count{job.shard}")
    mine = job.share(rows.read_text().splitlines())
    (job.out / "n.txt").write_text(str(sum(line.count(word) for line in mine)))

@stage
def gate(job: Job, counts: list[Path], answer: Path) -> list[Check]:
    mark("gate")
    total = sum(int((shard / "n.txt").read_text()) for shard in counts)
    return [Check("enough", total, ">=", int(answer.read_text()))]
"""

WORDS_GRAPH = """
parts = x.add("split", split(pin("{corpus}")), seal=["answer.txt"])
counts = x.add("count", count(parts / "rows.txt", word="the"), shards={shards})
x.gate("gate", gate(counts, x.open(parts / "answer.txt")))
"""


class Project:
    """A user's folder with its store, driven through the real commands."""

    def __init__(self, folder, store=None):
        self.folder = folder
        folder.mkdir(parents=True)
        self.store = store or Store.init(folder / ".cas")
        self.marks_file = folder.with_suffix(".marks")
        self.marks_file.touch()
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("CAS_", "SLURM_"))}
        self.env |= {"MARKS": str(self.marks_file), "PATH": f"{BIN}:{os.environ['PATH']}"}
        if store:
            self.env["CAS_STORE"] = str(store.root)
        self._started = []

    def sibling(self, name):
        """Another folder on the same store."""
        return Project(self.folder.with_name(name), self.store)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text))
        return path

    def edit(self, name, old, new):
        path = self.folder / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def define(self, steps, graph, *, name="trial", options=""):
        """Write steps.py and experiment.py. Stage code may call mark() and wait_for()."""
        self.write("steps.py", STEPS_HEADER + dedent(steps))
        head = f"from steps import *\nx = Experiment({name!r}, {options})\n"
        self.write("experiment.py", head + dedent(graph))
        return self

    def words(self, *, answer=7, shards=2, name="words", options=""):
        """Count eight words in shards against a sealed answer: PASS up to 8, FAIL above."""
        self.corpus = self.store.put_bytes(f"{answer}\n".encode() + b"the cat and the hat\n" * 4)
        graph = WORDS_GRAPH.format(corpus=self.corpus, shards=shards)
        return self.define(WORDS_STEPS, graph, name=name, options=options)

    def start(self, *words, program="cas-run", env=None):
        process = subprocess.Popen(
            [BIN / program, *map(str, words)],
            cwd=self.folder,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._started.append(process)
        return process

    def run(self, *words, code=0, **options):
        """Run a command, which must exit with `code`. `.text` is all that it printed."""
        process = self.start(*words, **options)
        out, err = process.communicate(timeout=300)
        done = subprocess.CompletedProcess(words, process.returncode, out, err)
        done.text = out + err
        assert "Traceback" not in err, err
        assert code is None or done.returncode == code, done.text
        return done

    def cas(self, *words, **options):
        return self.run(*words, program="cas", **options)

    def status(self):
        return json.loads(self.run("status", "--json").stdout)

    def output(self, stage, path, *shard):
        return self.store.read(
            f"{self.run('output', stage, *shard).stdout.strip()}/{path}"
        ).decode()

    def claims(self):
        return [name for name in self.store.ledger.names() if name.endswith(".claim")]

    def marks(self):
        return self.marks_file.read_text().split()

    def mark(self, name):
        with self.marks_file.open("a") as marks:
            marks.write(f"{name}\n")

    def await_mark(self, name):
        until(lambda: name in self.marks())

    def stop(self):
        for process in self._started:
            process.kill()
            process.communicate()


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


@pytest.fixture
def project(tmp_path, bubblewrap):
    made = Project(tmp_path / "project")
    yield made
    made.stop()
