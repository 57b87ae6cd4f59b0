"""One job's process: its arguments, its endings, commands, and sharing the machine."""

import json
import os
import sys

import pytest

from runner import machine, processes
from tests.runner.conftest import until


def receipt(project, name, **options):
    return json.loads(project.run("stage", name, "--json", **options).stdout)["receipt"]


def test_inputs_and_parameters_arrive_in_the_shape_that_was_passed(project):
    steps = """
    from dataclasses import dataclass

    @dataclass
    class Lora:
        rank: int
        layers: tuple[int, ...]

    @stage
    def make(job): (job.out / "rows.jsonl").write_text(str(job.shard))

    @stage
    def nothing(job): ...

    @stage
    def take(job, named, listed, empty, lora: Lora, phases, none: Path | None = None):
        seen = [{k: [p.read_text() for p in v] for k, v in named.items()}]
        seen += [[p.name for p in listed[0]], os.listdir(empty), lora, phases, none]
        (job.out / "seen").write_text(str(seen))
    """
    graph = """
    a, b = (x.add(name, make(), shards=n) / "rows.jsonl" for name, n in (("a", 11), ("b", 1)))
    phases = {"warm": [{"z": 1, "b": 2}], "decay": 2}
    x.add("take", take({"z": b, "a": a}, [b], x.add("nothing", nothing()), Lora(8, (1, 2)), phases))
    """
    project.define(steps, graph).run("run")
    named = {"z": ["0"], "a": [str(shard) for shard in range(11)]}
    assert project.output("take", "seen") == (
        f"[{named}, ['rows.jsonl'], [], Lora(rank=8, layers=(1, 2)), "
        "{'warm': [{'z': 1, 'b': 2}], 'decay': 2}, None]"
    )


def test_shards_share_no_state_and_unclosed_files_are_flushed(project):
    steps = """
    import random
    CALLS, KEPT, DRAWN = [], [], random.random()

    @stage(preload=["json"])
    def work(job):
        CALLS.append(1)
        KEPT.append(open(job.out / "seen", "w"))
        KEPT[0].write(f"{len(CALLS)} {os.listdir('.')}")
        Path("litter").touch()
        (job.code / "litter").touch(exist_ok=False)
        mark(DRAWN)
    """
    project.define(steps, 'x.add("work", work(), shards=3)').run("run", "-j", 1)
    assert project.output("work", "seen", "--shard", 2) == "1 []"
    assert len(set(project.marks())) == 3


def test_links_and_pipes_in_an_output_lose_no_file(project):
    steps = """
    @stage
    def train(job):
        (job.out / "step-9").mkdir()
        (job.out / "step-9" / "weights").write_text("w")
        for name, target in [("latest", "step-9"), ("best", "nowhere"), ("step-9/up", "..")]:
            (job.out / name).symlink_to(target)
        os.mkfifo(job.out / "pipe")
    """
    project.define(steps, 'x.add("train", train())')
    paths = [entry.path for entry in project.store.ls(receipt(project, "train")["output"])]
    assert paths == ["latest/weights", "step-9/weights"]
    assert "best is left out" in project.run("logs", "train").stdout


def test_a_runner_can_be_stopped_while_code_loads(project):
    steps = "if 'forkserver' in sys.argv[0]:\n    mark('loading')\n    time.sleep(600)\n"
    runner = project.define(steps + "@stage\ndef work(job): ...", 'x.add("a", work())').start("run")
    project.await_mark("loading")
    runner.terminate()
    assert (runner.wait(60), project.claims()) == (3, [])


def test_a_command_runs_its_snapshot_and_keeps_what_it_wrote_beside_it(project):
    project.write("lib/pkg.py", "VALUE = 'frozen'")
    project.write("scripts/near.py", "NAME = 'model.pt'")
    project.write("scripts/go.py", "import near, pkg\nopen(near.NAME, 'w').write(pkg.VALUE)")
    project.env["PYTHONPATH"] = "lib"
    graph = (
        'x.add("go", command(["sh", "-c", "python scripts/go.py"], code=["scripts/go.py", "lib"]))'
    )
    plan = json.loads(project.store.read(project.define("", graph).run("freeze").stdout.strip()))
    assert "msgspec" in plan["stages"][0]["environment"]["packages"]
    project.write("lib/pkg.py", "VALUE = 'edited'")
    project.run("run")
    assert project.output("go", "model.pt") == "frozen"


def test_a_preload_serves_several_stages(project):
    project.write("slow.py", "from steps import mark\nmark('imported')")
    project.write("other.py", "from runner import stage\n@stage\ndef plain(job): ...")
    graph = """
    from other import plain
    x.add("c", work(), after=[x.add("b", plain(), after=[x.add("a", work(), shards=2)])])
    """
    project.define("@stage(preload=['slow'])\ndef work(job): ...", graph).run("run", "-j", 1)
    assert project.marks() == ["imported"]


def test_what_a_job_started_ends_with_it(project):
    steps = "import subprocess\n@stage\ndef work(job): mark(subprocess.Popen(['sleep', '600']).pid)"
    project.define(steps, 'x.add("work", work())').run("run")
    until(lambda: not processes.started(int(project.marks()[0])))


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        ("sys.exit(0)", "done", ""),
        ("sys.exit(3)", "failed", "SystemExit: 3"),
        ("os._exit(0)", "failed", "status 0"),
        ("os.abort()", "lost", "signal 6"),
        ("Path('/dev/full').write_text('x')", "lost", "No space"),
        ("(job.out / 'link').symlink_to('/usr')", "failed", "outside the job"),
        ("yield", "failed", "never ran"),
        ("return [Check('a', 1, '>', 2)]", "failed", "x.gate"),
        ("job.count('loss', float('nan'))", "failed", "not finite"),
        ("raise ValueError('\\x1b[2J\\udc80')", "failed", "\\x1b[2J\\udc80"),
    ],
)
def test_each_ending_has_its_status(project, body, status, reason):
    project.define(f"@stage\ndef work(job): {body}", 'x.add("work", work())')
    found = receipt(project, "work", code=int(status != "done"))
    assert found["status"] == status
    assert reason in found["reason"]
    assert "\x1b" not in project.run("logs", "work").text + project.run("status").text


@pytest.mark.parametrize(
    "returned", ["[]", "None", "[True]", "[Check('a', 0.3, '>', 0)]", "[Check('a', 1, '>', 0)] * 2"]
)
def test_a_gate_without_proper_checks_gives_no_verdict(project, returned):
    project.define(f"@stage\ndef gate(job): return {returned}", 'x.gate("gate", gate())')
    project.run("freeze")
    assert "NO VERDICT" in project.run("run", code=1).stdout


def test_counters_tables_and_progress_reach_the_user(project):
    steps = """
    @stage
    def work(job):
        job.count("tokens", 5)
        job.count("tokens", 7)
        job.show(Table("Scores", ["arm", "right"], [["revision", 3]], headline=True))
        job.progress(3, 10)
        mark("half")
        wait_for("go")
    """
    runner = project.define(steps, 'x.add("work", work())').start("run")
    project.await_mark("half")
    assert "at 3/10" in project.run("status").stdout
    project.mark("go")
    assert "Scores\n  arm       right\n  revision  3\n" in runner.communicate()[0]
    assert receipt(project, "work")["findings"]["counters"] == {"tokens": 12}


OVERLAP = """
@stage
def work(job, together):
    mark(f"in{job.shard}")
    if together:
        wait_for(f"in{1 - job.shard}")
    time.sleep(0.3)
    given = "{OMP_NUM_THREADS} {CUDA_VISIBLE_DEVICES}".format(**os.environ)
    (job.out / "given").write_text(given)
    mark("out")
"""


@pytest.mark.parametrize(
    "wanted", [f"cpus={machine.cpus()}", f"mem='{machine.memory() * 0.6 // 1024:.0f}K'", "gpus=2"]
)
def test_jobs_that_do_not_fit_together_take_turns(project, wanted):
    project.define(OVERLAP, f'x.add("work", work(False), shards=2, {wanted})')
    project.run("run", "-j", 8, env={"CUDA_VISIBLE_DEVICES": "4,5,6"})
    assert project.marks() == ["in0", "out", "in1", "out"]


@pytest.mark.skipif(machine.cpus() < 2, reason="needs two cores")
@pytest.mark.parametrize(("gpus", "given"), [(1, {"1 4", "1 5"}), (0, {"1 "})])
def test_jobs_that_fit_run_together_each_with_its_own_gpus(project, gpus, given):
    project.define(OVERLAP, f'x.add("work", work(True), shards=2, gpus={gpus})')
    project.run("run", env={"CUDA_VISIBLE_DEVICES": "4,5"})
    assert {project.output("work", "given", "--shard", shard) for shard in (0, 1)} == given


@pytest.mark.parametrize("wanted", ["gpus=1", "mem='900T'", "disk='900T'", "inodes=10**9"])
def test_a_job_that_cannot_fit_is_refused(project, wanted):
    if "inodes" in wanted and not 0 < os.statvfs(project.folder).f_favail < 10**9:
        pytest.skip("this file system has no inode limit in reach")
    project.define(OVERLAP, f'x.add("work", work(False), {wanted})').run("freeze")
    for words in (["run"], ["stage", "work"]):
        assert "needs" in project.run(*words, code=3, env={"CUDA_VISIBLE_DEVICES": ""}).stderr
    assert project.claims() == []


def test_a_command_gets_its_words_untouched_by_any_shell(project):
    script = """
    import json, pathlib, sys
    out, data, *rest = sys.argv[1:]
    seen = [open(data).read(), open("configs/a.toml").read(), *rest]
    pathlib.Path(out, "seen").write_text(json.dumps(seen))
    """
    project.write("train.py", script)
    project.write("configs/a.toml", "rank = 8")
    graph = f"""
    words = ["python", "train.py", "{{out}}", "{{data}}", "--lr={{lr}}", "{{tags}}"]
    words += ["{{{{x}}}}", "{{shard}}"]
    data = pin("{project.store.put_bytes(b"rows")}")
    tags = ["$(touch pwned); *", "{{out}}"]
    train = command(words, data=data, lr=2e-4, tags=tags, code=["train.py", "configs/"])
    x.add("train", train, shards=2)
    """
    project.define("", graph)
    [stage] = json.loads(project.store.read(project.run("freeze").stdout.strip()))["stages"]
    assert {"click", "msgspec"} < set(stage["environment"]["packages"])
    assert stage["environment"]["python"] == sys.version.split()[0]
    project.write("train.py", "raise SystemExit(1)")
    project.run("run")
    seen = json.loads(project.output("train", "seen", "--shard", 1))
    assert seen == ["rows", "rank = 8", "--lr=0.0002", "$(touch pwned); *", "{out}", "{x}", "1"]


def test_a_commands_own_script_runs_and_its_exit_status_counts(project):
    project.write("go.sh", "#!/bin/sh\necho trying\nexit $1\n").chmod(0o755)
    graph = 'for n in "07": x.add(f"go{n}", command(["./go.sh", n], code=["go.sh"]))'
    assert "status 7" in project.define("", graph).run("run", code=1).stdout
    assert [job["state"] for job in project.status()["jobs"]] == ["done", "failed"]
    assert project.run("logs", "go7").stdout == "trying\n"


def test_replay_compares_digests_and_stores_nothing(project):
    steps = "@stage\ndef noisy(job): (job.out / 'time').write_text(str(time.time()))\n"
    project.words().edit("steps.py", "@stage\ndef split", steps + "@stage\ndef split")
    project.edit("experiment.py", "x.gate(", 'x.add("noisy", noisy())\nx.gate(')
    project.run("freeze")
    project.run("replay", "count", code=3)
    project.run("run")
    before = sorted(project.store.root.rglob("*"))
    assert project.run("replay", "count").stdout.count(" same ") == 2
    assert "differs in time" in project.run("replay", "noisy", code=1).stdout
    assert "opens a seal" in project.run("replay", "gate", code=3).stderr
    assert sorted(project.store.root.rglob("*")) == before
    assert project.marks().count("gate") == 1


def test_a_plan_can_forbid_replay(project):
    project.words(options="replay=False").run("run")
    assert "forbids" in project.run("replay", "count", code=3).stderr
