"""What holds for each of the three templates alike."""

from importlib import import_module

import pytest
from msgspec.structs import astuple, replace

from schemas.errors import Invalid
from stages.common.cuda import has_cuda
from stages.common.settings import parse_settings
from stages.common.template import SMOLLM2, with_values
from tests.stages import tiny
from tests.stages.cli import Template, planned
from tests.stages.r12.parts import written

GRAPHS = {
    "er_cst": "departures board certificate seed fit_treatment* fit_family_deranged* "
    "fit_equality_ablated* checkpoint score* cuda pilot assessment gate",
    "terminal_state": "departures board certificate reader* commands* autonomous* oracle* replica "
    "cuda score replication gate",
    "digit_motor": "board certificate teach* features* fit_treatment* fit_shuffled* evaluate* cuda "
    "departures gate",
}

pytestmark = pytest.mark.parametrize("package", GRAPHS)


def settings(package, folder, **how):
    kind = import_module(f"stages.{package}.settings").Settings
    return written(import_module(f"stages.{package}.template").write, kind, folder, **how)


def test_the_full_setting_plans_without_torch_and_lists_only_its_stand_ins(package, tmp_path):
    s = settings(package, tmp_path)
    assert planned(tmp_path) == GRAPHS[package]
    text = (tmp_path / "settings.toml").read_text()
    assert with_values(text, SMOLLM2) == text
    trunk, board, own = s.departures()
    assert trunk == ("trunk", "Shohin, private", "27 layer(s) of SmolLM2-135M, a stand-in")
    assert board == ("board", "private", "generated, a stand-in")
    assert own[2].endswith("a stand-in")
    mine = replace(s, model=replace(s.model, digest="a" * 64))
    assert mine.departures() == [(*trunk[:2], f"27 layer(s) of {'a' * 64}"), board, own]


def test_small_fits_two_cores_and_keeps_the_seeds_and_the_thresholds(package, tmp_path):
    s = settings(package, tmp_path, small=True)
    names = [name for name, _, _ in s.departures()]
    assert {"device", "trunk.layers"} <= set(names)
    assert not [name for name in names if "thresholds" in name or "seed" in name]
    assert all(job.cpus <= 2 and (job.gpus, job.mem) == (0, "2G") for job in astuple(s.compute))


def test_the_commented_table_pins_a_board(package, tmp_path):
    kind = type(settings(package, tmp_path))
    before, mark, after = (tmp_path / "settings.toml").read_text().partition("# [board.pinned]")
    table, gap, rest = (mark + after).partition("\n\n")
    table = table.replace("# ", "")
    with pytest.raises(Invalid, match=r"board\.pinned.*paste what `cas put \w+\.jsonl` prints"):
        parse_settings(before + table + gap + rest, kind, "settings.toml")
    for digit in "abc":
        table = table.replace('""', f'"{digit * 64}"', 1)
    s = parse_settings(before + table + gap + rest, kind, "settings.toml")
    assert ("board", "private", "pinned") in s.departures()


@pytest.mark.skipif(has_cuda(), reason="torch has CUDA")
def test_without_cuda_a_graph_with_gpus_has_a_dry_run_and_a_failing_precheck(
    package, tmp_path, bubblewrap
):
    template = Template(package.replace("_", "-"), tmp_path / "x")
    (tmp_path / "model").mkdir()
    tiny.config("llama").save_pretrained(tmp_path / "model")
    template.configure(template.model(tmp_path / "model") | {"compute.fit.gpus": 1})
    assert "cuda" in template.run("run", "--dry-run").stdout.split()
    assert "has no CUDA" in template.run("stage", "cuda", code=1).text
