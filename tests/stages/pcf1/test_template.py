import runpy
import tomllib

import pytest

from schemas.canonical import sha256
from schemas.errors import Invalid, Refused
from stages.common.settings import parse_settings, read_settings
from stages.common.template import with_values
from stages.pcf1.settings import PROTOCOL, Settings
from stages.pcf1.template import write


def written(folder, *, small=False, fast=False):
    write(folder, None, small=small, fast=fast)
    return read_settings(folder / "settings.toml", Settings)


def graph(folder):
    x = runpy.run_path(str(folder / "experiment.py"))["x"]
    x.check_seals()
    return {name: step.stage for name, step in x.steps.items()}


def departed(settings):
    names = {name for name, _, _ in settings.departures()}
    return {n for n in names if not n.startswith(("python", "torch", "transformers", "bubblewrap"))}


def test_the_full_template_is_the_protocols_graph(tmp_path):
    settings = written(tmp_path)
    assert departed(settings) == set()
    assert (settings.draft.decoding.engine, settings.revision.decoding.batch) == ("reference", 2)
    assert " ".join(f"{n}[{s.shards}]" if s.shards else n for n, s in graph(tmp_path).items()) == (
        "departures source_freeze precheck mechanics draft_fit draft_collect[16] draft_merge "
        "revision_data revision_fit calibrate_revision[4] calibrate_unchanged[4] calibration_score "
        "commit_fit arm_revision[4] arm_unchanged[4] arm_self_refine[4] commit_apply "
        "custody score cuda gate"
    )


VALUES = {
    "model": {"manifest": "46cc9203a18a414e08a53109662c3802b57c046896185ca9ab31875e8167cf1f"},
    "host": {"loader": "Mistral3ForConditionalGeneration", "dtype": "bfloat16"},
    "lora": {"rank": 8, "alpha": 16, "layers": 4},
    "data": {"split_seed": 2026080811},
    "data.banks.0": {
        "domain": "math",
        "digest": "e0ede83257e441050a019f59fb13d9c85bd6cba1d6a755ab86fb7129966ddbe5",
    },
    "data.banks.1": {
        "domain": "logic",
        "digest": "5a96859fd9088cde598b61da60dd2c6cb7281323ee06c034742a1b4e0e237017",
    },
    "data.banks.2": {
        "domain": "code",
        "digest": "0b6d068b4d71f407cb234579b9278dc640df09139ea906dd0f52a6ab71e05398",
    },
    "data.pairs": {"digest": "45f1d66ce5e87dc2a1f4c3594bdde2bae26e9417e879d16eb4eddb228b696afe"},
    "data.corpus": {"digest": "2461d6f70b44a142854d56c24e1fb42d600065e5788a2c4e055ba47b12696549"},
    "data.expect": {"train": 5824, "development": 1289, "holdout": 1279, "presentations": 9655},
    "draft": {"shards": 16},
    "draft.fit": {
        "updates": 256,
        "accumulation": 16,
        "context": 1024,
        "learning_rate": 2e-4,
        "model_seed": 2026080711,
        "data_seed": 20260802,
    },
    "draft.decoding": {
        "engine": "reference",
        "batch": 2,
        "max_new_tokens": 768,
        "seed": 2026080818,
    },
    "revision": {"shards": 4},
    "revision.fit": {
        "updates": 256,
        "accumulation": 8,
        "context": 4096,
        "learning_rate": 2e-5,
        "model_seed": 2026080815,
        "data_seed": 2026080814,
    },
    "revision.decoding": {
        "engine": "reference",
        "batch": 2,
        "max_new_tokens": 768,
        "seed": 2026080816,
    },
    "commit": {"split_seed": 2026080820},
    "commit.fit": {
        "updates": 128,
        "accumulation": 8,
        "context": 3072,
        "head_width": 512,
        "backbone_rate": 2e-6,
        "head_rate": 2e-4,
        "tie_weight": 0.25,
        "seed": 2026080822,
    },
    "thresholds": {
        "capable_host": 0.30,
        "over_unchanged": 0.05,
        "over_self_refine": 0.03,
        "commit_gain": 0.01,
        "retention": 0.95,
    },
}


@pytest.mark.parametrize("table", VALUES)
def test_each_value_of_the_protocol_stands_in_its_place(table):
    found = tomllib.loads(PROTOCOL.read_text())
    for key in table.split("."):
        found = found[int(key) if key.isdigit() else key]
    assert {key: found[key] for key in VALUES[table]} == VALUES[table]


@pytest.mark.parametrize(
    "table",
    [
        name
        for name in VALUES
        if name.startswith(("host", "lora", "draft", "revision", "commit", "thr"))
    ],
)
def test_a_deleted_setting_is_refused(table):
    for key in VALUES[table]:
        text = with_values(PROTOCOL.read_text(), {f"{table}.{key}": None})
        with pytest.raises(Invalid, match=f"{key} is missing"):
            parse_settings(text, Settings, "settings.toml")


def test_another_bubblewrap_is_a_departure(tmp_path, monkeypatch):
    (program := tmp_path / "bwrap").write_text("#!/bin/sh\necho bubblewrap 0.9.1\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    here = {name: value for name, _, value in read_settings(PROTOCOL, Settings).departures()}
    assert here["bubblewrap.version"] == "0.9.1"
    assert here["bubblewrap.sha256"] == sha256(program.read_bytes())


def test_fast_changes_only_the_engine(tmp_path):
    expected = {"draft.decoding.engine", "revision.decoding.engine"}
    assert departed(written(tmp_path, fast=True)) == expected


def test_small_keeps_the_shards_seeds_and_thresholds_and_builds_its_pairs(tmp_path):
    names = departed(written(tmp_path, small=True))
    assert not [name for name in names if any(x in name for x in ("shards", "seed", "thresholds"))]
    assert {"pair_collect", "pair_score"} <= (stages := graph(tmp_path)).keys()
    assert [n for n, stage in stages.items() if stage.parameters.get("as_targets")] == [
        "pair_score"
    ]


def test_init_replaces_nothing(tmp_path):
    (tmp_path / "settings.toml").write_text("mine")
    with pytest.raises(Refused, match="exists already"):
        written(tmp_path)
    assert [(f.name, f.read_text()) for f in tmp_path.iterdir()] == [("settings.toml", "mine")]


def edited(tmp_path, old, new):
    text = PROTOCOL.read_text()
    assert old in text
    (tmp_path / "settings.toml").write_text(text.replace(old, new, 1))
    return tmp_path / "settings.toml", text[: text.index(old)].count("\n") + 1


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ("learning_rate = 2e-5", "learning_rte = 2e-5", "did you mean learning_rate"),
        ("rank = 8", 'rank = "eight"', "lora.rank: 'eight' cannot be used"),
        ('domain = "logic"', 'domain = "science"', "one of code, logic, math"),
        ('domain = "code"', 'domian = "code"', "did you mean domain"),
        ("[data.expect]", "[data.expected]", "did you mean expect"),
        ("holdout = 1279", "hold_out = 1279", "did you mean holdout"),
        ("shards = 16", "shards = 0", "draft.shards"),
        ("[thresholds]\ncapable_host = 0.30", "[thresholds]\ncapable_host = 30", "from 0 to 1"),
        ('[prompts]\nrevise = "{problem}', '[prompts]\nrevise = "{question}', "once each"),
        ("[data.pairs]\ndigest", "[data.pairs]\n#", "not filled in; paste what `cas put PATH`"),
        ('[data.corpus]\ndigest = "24', '[data.corpus]\ndigest = "', "not a whole SHA-256"),
        ("[model]\n", '[model]\ndigest = "ab"\n', "both a digest and a manifest"),
        ("[draft.fit]\nupdates = 256", "[draft.fit]", "updates is missing"),
        ("[compute.grading]\ncpus = 8", "[compute.grading]\ncpus = 0", "cpus=0"),
    ],
)
def test_a_wrong_setting_names_its_file_line_and_cause(tmp_path, old, new, cause):
    path, line = edited(tmp_path, old, new)
    with pytest.raises(Invalid) as caught:
        read_settings(path, Settings)
    assert str(caught.value).startswith(f"settings.toml, line {line}: ")
    assert cause in str(caught.value)


def test_settings_as_people_save_them(tmp_path):
    digest = "46cc9203a18a414e08a53109662c3802b57c046896185ca9ab31875e8167cf1f"
    text = (
        PROTOCOL.read_text().replace(digest, f"SHA256:{digest.upper()} ").replace("0.30", '"0.3"')
    )
    text = text.replace("rank = 8", 'rank = "8"')
    (tmp_path / "s.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_settings(tmp_path / "s.toml", Settings) == read_settings(PROTOCOL, Settings)
