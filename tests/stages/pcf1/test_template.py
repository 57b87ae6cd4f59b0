import re
import runpy

import pytest

from schemas.errors import Invalid, Refused
from stages.common.settings import read_settings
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
    return names - {"python", "torch", "transformers"}


def test_the_full_template_is_the_protocols_graph(tmp_path):
    settings = written(tmp_path)
    assert departed(settings) == set()
    assert (settings.draft.decoding.engine, settings.revision.decoding.batch) == ("reference", 2)
    assert " ".join(f"{n}[{s.shards}]" if s.shards else n for n, s in graph(tmp_path).items()) == (
        "departures source_freeze mechanics draft_fit draft_collect[16] draft_merge revision_data "
        "revision_fit calibrate_revision[4] calibrate_unchanged[4] calibration_score commit_fit "
        "arm_revision[4] arm_unchanged[4] arm_self_refine[4] commit_apply custody score gate"
    )


def test_every_seed_digest_and_count_of_the_template_stands_in_the_protocol(shared):
    protocol = (shared / "protocols/pcf1.txt").read_text().replace(",", "")
    values = re.findall(r'= "?([0-9a-f]{64}|\d{3,}|\de-\d)\b', PROTOCOL.read_text())
    assert len(values) > 30
    assert [value for value in values if not re.search(rf"\b{value}\b", protocol)] == []


def test_fast_changes_only_the_engine(tmp_path):
    expected = {"draft.decoding.engine", "revision.decoding.engine"}
    assert departed(written(tmp_path, fast=True)) == expected


def test_small_keeps_the_shards_seeds_and_thresholds_and_builds_its_pairs(tmp_path):
    names = departed(written(tmp_path, small=True))
    assert not [name for name in names if any(x in name for x in ("shards", "seed", "thresholds"))]
    assert {"pair_collect", "pair_score"} <= graph(tmp_path).keys()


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
