import runpy
import subprocess
import sys
from decimal import Decimal

import pytest
from msgspec.structs import astuple, replace

from cas import Store
from schemas.errors import Invalid
from stages.common.inputs import Compute
from stages.common.settings import parse_settings, read_settings
from stages.common.template import with_values
from stages.sctr1.records import ARMS, FITTED
from stages.sctr1.settings import PROTOCOL, REVISION, Settings
from stages.sctr1.template import write
from tests.stages.sctr1.parts import S, named

ALWAYS = {"drafted identities", "model.digest"}


def written(folder, *, small=False, fast=False, more=""):
    write(folder, None, small=small, fast=fast)
    path = folder / "settings.toml"
    path.write_text(with_values(path.read_text(), {"model.digest": named("model")}) + more)
    return {name for name, _, _ in read_settings(path, Settings).departures()}


def graph(folder):
    x = runpy.run_path(str(folder / "experiment.py"))["x"]
    x.check_seals()
    return {name: step.stage for name, step in x.steps.items()}


def adapters(stages):
    edges = ((name, edge) for name, stage in stages.items() for edge in stage.inputs)
    return {name: edge.stage for name, edge in edges if edge.argument == "adapter"}


def test_the_full_template_says_what_to_fill_in(tmp_path, capsys):
    write(tmp_path, None, small=False, fast=False)
    assert REVISION in capsys.readouterr().err
    with pytest.raises(Invalid, match=r"line \d+: model: the digest is not filled in"):
        graph(tmp_path)


def test_it_is_then_the_protocols_graph(tmp_path):
    assert written(tmp_path) == ALWAYS
    stages = graph(tmp_path)
    assert " ".join(f"{n}[{s.shards}]" if s.shards else n for n, s in stages.items()) == (
        "departures source_freeze precheck mechanics draft_collect[17] draft_merge supervise "
        "fit_selective fit_independent fit_shuffled fit_always_revise arm_selective[8] "
        "arm_always_revise[8] arm_unchanged[8] arm_long[8] arm_independent[8] arm_shuffled[8] "
        "commit accounting score ceiling cuda gate"
    )
    assert adapters(stages) == {f"arm_{arm}": f"fit_{arm}" for arm in FITTED}
    for arm in FITTED:
        assert stages[f"fit_{arm}"].parameters == stages["fit_selective"].parameters
        assert f"{arm}.jsonl" in [edge.path for edge in stages[f"fit_{arm}"].inputs]
    budgets = {arm: stages[f"arm_{arm}"].parameters["decoding"]["max_new_tokens"] for arm in ARMS}
    assert budgets == dict.fromkeys(ARMS, 768) | {"long": 1536}
    assert {stage.resources.gpus for stage in stages.values() if stage.shards} == {1}
    assert [name for name, stage in stages.items() if stage.opens] == ["source_freeze", "score"]


def test_the_protocols_numbers():
    assert (S.fit.updates, S.data.expect.development) == (256, 1289)
    assert sum(astuple(S.data.expect)[:3]) == 8392
    assert astuple(S.thresholds) == tuple(map(Decimal, ("0.05", "0", "0.03", "0.03")))
    assert {S.draft.decoding.engine, S.arms.decoding.engine} == {"reference"}


def test_it_plans_without_torch_once_its_inputs_are_in_the_store(tmp_path, olmo):
    write(tmp_path, None, small=False, fast=False)
    store, path = Store.init(tmp_path / ".cas"), tmp_path / "settings.toml"
    private = ["data.pairs", *(f"data.banks.{number}" for number in range(3))]
    values = {f"{name}.digest": store.put_bytes(name.encode()) for name in private}
    path.write_text(with_values(path.read_text(), values | {"model.digest": store.put(olmo)}))
    words = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "runner.cli",
        "run",
        "--dry-run",
        "--on=slurm",
    ]
    done = subprocess.run(
        [*words, "--store", store.root], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    assert "arm_independent" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "stages.sctr1.gate" in imported and "torch" not in imported


@pytest.mark.parametrize("fit, shard", [(0, 0), (1, 0), (0, 1)])
def test_the_precheck_hears_of_torch_if_any_job_decodes_on_a_gpu(fit, shard):
    jobs = replace(S.compute, fit=Compute(gpus=fit), shard=Compute(gpus=shard))
    assert bool(jobs.cuda_torch) == bool(fit or shard)


def test_fast_changes_only_the_engine(tmp_path):
    assert written(tmp_path, fast=True) - ALWAYS == {
        "draft.decoding.engine",
        "arms.decoding.engine",
    }


def test_small_keeps_the_shards_seeds_prompts_and_thresholds(tmp_path):
    names = written(tmp_path, small=True)
    assert not [n for n in names if any(x in n for x in ("shards", "seed", "prompts", "thresh"))]


def test_a_warm_start_is_reported_and_reaches_all_four_fits(tmp_path):
    more = f'[warm_start]\ndigest = "{named("adapter")}"\n'
    assert written(tmp_path, more=more) - ALWAYS == {"warm_start.digest"}
    started = {name for name, maker in adapters(graph(tmp_path)).items() if not maker}
    assert started == {f"fit_{arm}" for arm in FITTED}


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ("[data.pairs]", "[data.corpus]\ndigest = '" + "1" * 64 + "'\n[data.pairs]", "no use for"),
        (r"draft:\n{draft}\n\nIf", r"draft:({draft})\n\nIf", "white space on both sides"),
        ('select = "{problem}', 'select = "', "once each"),
        ("over_shuffled = 0.03", "over_shuffled = 3", "from 0 to 1"),
    ],
)
def test_a_wrong_setting_is_refused(old, new, cause):
    with pytest.raises(Invalid, match=cause):
        parse_settings(PROTOCOL.read_text().replace(old, new), Settings, "settings.toml")
