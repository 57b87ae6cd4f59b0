"""The experiment file: its mistakes get one clear message, and its values are exact."""

import subprocess
import sys
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner import Check, Experiment, Job, command, pin, stage
from runner.units import parse_size, parse_time
from schemas.canonical import encode
from schemas.errors import Invalid
from schemas.plan import Environment, Input, Plan, Resources, Stage

DATA = pin("ab" * 32)


@stage
def work(job, data=None, value=None): ...


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def two_looks(x):
    sealed = x.add("a", work(), seal=["key"]) / "key"
    x.add("b", work(x.open(sealed / "one")))
    x.add("c", work(x.open(sealed / "two")))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: pin("sha256:abcd1234"), "whole SHA-256"),
        (lambda x: work(value=float("inf")), "finite"),
        (lambda x: work(value={"a": [float("nan")]}), "finite"),
        (lambda x: work(value=Path("data.txt")), r"pin\(...\) for a file"),
        (lambda x: work(value=nested(40)), "deep"),
        (lambda x: work([DATA, 3]), "mixes inputs"),
        (lambda x: work(work()), "not added"),
        (lambda x: work(value=Enum("Mode", "A").A), "would reach the job as 1"),
        (lambda x: work(value={0: "negative"}), "annotate it"),
        (lambda x: work(value={1, 2}), "sorted list"),
        (lambda x: x.gate("a", work(x.open(x.seal(DATA), custodian=True))), "is a look"),
        (lambda x: x.add("a", work(), preload=[sys]), "list of names"),
        (lambda x: x.add("a", work(), time="9999999999d"), "time limit"),
        (lambda x: work(valeu=1), "valeu"),
        (lambda x: DATA / "../up", "inside a tree"),
        (lambda x: x.add("a b", work()), "name"),
        (lambda x: x.add("a", work), "pass a call"),
        (lambda x: [x.add("a", work()), x.add("A", work())], "twice"),
        (lambda x: x.add("a", work(), shards=0), "shards"),
        (lambda x: x.add("a", work(), gpu=1), "no option gpu"),
        (lambda x: x.add("a", work(), mem=64), "unit"),
        (lambda x: x.add("a", work(), time="10"), "time limit"),
        (lambda x: x.add("a", work(), after=["b"]), "x.add"),
        (lambda x: x.add("a", work(), shards=2, expect="ab" * 32), "each of 2"),
        (lambda x: x.add("a", work(Experiment("y").add("b", work()))), "another Experiment"),
        (lambda x: x.add("a", work(x.seal(DATA))), "is sealed"),
        (lambda x: x.add("a", work(x.open(DATA))), "not sealed"),
        (lambda x: x.add("a", work(x.open(x.seal(DATA))), shards=2), "no shards"),
        (lambda x: x.add("a", work(x.open(x.seal(DATA))), attempts=2), "one attempt"),
        (two_looks, "one look"),
        (lambda x: [x.gate("a", work()), x.gate("b", work())], "second gate"),
        (lambda x: x.gate("a", work(), attempts=2), "one attempt"),
        (lambda x: command("python train.py"), "list of words"),
        (lambda x: command(["train", "{dta}"], data=DATA), "nothing fills {dta}"),
        (lambda x: command(["train"], gpu=1), "gpu= is no option"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    x = Experiment("x")
    with pytest.raises(Invalid, match=message):
        mistake(x)
        x.check_seals()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "does not exist"),
        ({"experiment.py": "\nx = (1"}, "SyntaxError"),
        ({"experiment.py": "import steps", "steps.py": "\n\n1 / 0"}, "steps.py, line 3: Zero"),
        ({"experiment.py": "x = 1"}, "0 experiments"),
        (
            {
                "experiment.py": "from runner import *\n@stage\ndef a(job):\n    import absent\n"
                "x = Experiment('x')\nx.add('a', a())"
            },
            "imports absent",
        ),
        ({"experiment.py": "", "stages.py": ""}, "shadows the package stages"),
        ({"experiment.py": "", "runner/steps.py": ""}, "shadows the package runner"),
        (
            {
                "experiment.py": "from runner import *\nx = Experiment('x')\n"
                "x.add('a', command(['python', 'train.py']))",
                "train.py": "",
            },
            "names train.py",
        ),
    ],
)
def test_a_bad_file_is_a_usage_error(project, files, message):
    for name, text in files.items():
        project.write(name, text)
    assert message in project.run("run", code=2).stderr


def test_a_file_saved_on_windows_with_its_stages_inside_runs_from_elsewhere(project):
    text = "from runner import *\n@stage\ndef a(job): ...\nx = Experiment('x')\nx.add('a', a())"
    file = project.write("my dir/trial.py", "")
    file.write_text(text, "utf-8-sig", newline="\r\n")
    project.run("-f", file, "freeze")
    assert file.with_suffix(".lock").exists()
    assert "1 of 1 jobs done" in project.run("run", "-f", "my dir/trial.py").stdout


def test_only_init_makes_a_store(project):
    project.words().run("run", "--store", "mistyped", code=2)
    assert not (project.folder / "mistyped").exists()


@given(st.integers(0, 300), st.integers(1, 40), st.integers(1, 8))
def test_shares_are_contiguous_aligned_and_even(length, shards, align):
    jobs = [Job(Path(), shard=shard, shards=shards) for shard in range(shards)]
    parts = [job.share(range(length), align=align) for job in jobs]
    assert [item for part in parts for item in part] == list(range(length))
    assert all(part[0] % align == 0 for part in parts if part)
    assert max(map(len, parts)) - min(map(len, parts)) < 2 * align


@pytest.mark.parametrize(
    ("left", "right", "passed"),
    [
        (Fraction(3, 10), "0.3", True),
        (Fraction(3, 10) - Fraction(1, 10**30), "30%", False),
        (Fraction(19, 20), Decimal("0.95"), True),
        (Fraction(386, 1289), "0.30", False),
        (Fraction(387, 1289), "3/10", True),
        (True, 1, True),
    ],
)
def test_checks_are_exact(left, right, passed):
    assert Check("c", left, ">=", right).passed is passed


@given(st.fractions(), st.sampled_from(["==", "!=", ">=", ">", "<=", "<"]), st.fractions())
def test_a_stored_check_gives_the_same_result(left, relation, right):
    stored = Check("c", left, relation, right).stored()
    again = Check.of(stored)
    assert (again.left, again.right, again.passed) == (left, right, stored.passed)
    assert again.margin >= 0 if again.passed else again.margin <= 0


@pytest.mark.parametrize("value", [0.5, "1e999999999", "1/0", "nan", None])
def test_checks_take_no_inexact_value(value):
    with pytest.raises(Invalid, match="exact"):
        Check("c", value, ">", 0)


def test_sizes_and_times():
    assert [parse_size(text, "") for text in ("64G", "1.5 GiB", "500mb")] == [
        64 << 30,
        3 << 29,
        500 << 20,
    ]
    assert [parse_time(text, "") for text in ("90s", "1h 30m", "1-02:00:05")] == [90, 5400, 93605]


def test_the_encoding_of_a_plan_is_pinned():
    environment = Environment("3.11.7", {"torch": "2.6.0", "absent": None}, {})
    edge = Input("data", pin="ab" * 32)
    one = Stage(
        "a", "function", ("m", "f"), "cd" * 32, environment, (edge,), {"é": 2e-6}, Resources()
    )
    assert encode(Plan("x", (one,))).decode() == (
        '{"amendable":true,"amendment":null,"assessor":null,"format":1,"isolation":"bubblewrap",'
        '"name":"x","replayable":true,"sealed_pins":[],"stages":[{"after":[],"attempts":1,'
        f'"code":"{"cd" * 32}","environment":{{"files":{{}},"packages":{{"absent":null,'
        '"torch":"2.6.0"},"probe":null,"python":"3.11.7"},"expect":[],"inputs":[{"argument":"data",'
        f'"key":null,"only":[],"opening":null,"passed":null,"path":"","pin":"{"ab" * 32}",'
        '"receipts":[],"stage":null}],"key_orders":[],"kind":"function","name":"a",'
        '"parameters":{"é":2e-6},"preload":[],"resources":{"cpus":1,"disk":0,"gpus":0,"inodes":0,'
        '"mem":0,"seconds":0},"seal":[],"shards":null,"target":["m","f"]}]}'
    )


def test_help_lists_added_commands_and_imports_no_torch():
    program = (
        "import sys\nfrom runner.cli import main\n"
        "try:\n    main()\nfinally:\n    assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", program, "--help"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "grade" in done.stdout
