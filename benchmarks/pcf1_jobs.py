"""The experiment file of pcf1.py: PCF1's model stages, each on pinned inputs of its own.

No stage waits for a whole collection, and a second attempt keeps a failure from closing the rest.
"""

from pathlib import Path

from runner import Experiment, pin
from stages.common.settings import read_settings
from stages.pcf1.commit import commit_apply, commit_fit
from stages.pcf1.mechanics import mechanics
from stages.pcf1.settings import Settings
from stages.revision.modelling import collect, fit

s = read_settings(Path(__file__).with_name("settings.toml"), Settings)
data = pin(Path(__file__).with_name("data.sha256").read_text())
x = Experiment("pcf1-jobs", packages=["mistral-common"])
model, host = s.model.ref, s.host
common = {"preload": ["stages.pcf1.warm"], "attempts": 2}
fitting, decoding = s.compute.fit.options | common, s.compute.shard.options | common

call = mechanics(
    model,
    data / "corpus",
    data / "nonsealed",
    host=host,
    lora=s.lora,
    recipe=s.draft.fit,
    revision=s.revision.fit,
    commit=s.commit.fit,
    draft=s.draft.decoding,
    final=s.revision.decoding,
    prompts=[s.prompts.revise, s.prompts.self_refine],
)
x.add("mechanics", call, **fitting)

call = fit(model, data / "corpus", host=host, lora=s.lora, recipe=s.draft.fit)
drafter = x.add("draft_fit", call, **fitting)
call = collect(model, data / "nonsealed", drafter, host=host, decoding=s.draft.decoding)
x.add("draft_collect", call, shards=s.draft.shards, **decoding)

call = fit(model, data / "lessons", drafter, host=host, lora=s.lora, recipe=s.revision.fit)
x.add("revision_fit", call, **fitting)
how = {"host": host, "decoding": s.revision.decoding, "prompt": s.prompts.self_refine}
for name, sources in {"calibrate": "train", "arm": "board"}.items():
    call = collect(model, data / sources, drafter, data / "drafts", **how)
    x.add(name, call, shards=s.revision.shards, **decoding)

how = {"host": host, "recipe": s.commit.fit}
graded = data / "solutions", data / "pairs"
call = commit_fit(model, drafter, *graded, split_seed=s.commit.split_seed, **how)
scorer = x.add("commit_fit", call, **fitting)
candidates = data / "committed", [data / "revision"], [data / "unchanged"]
call = commit_apply(model, scorer, *candidates, batch=s.revision.decoding.batch, **how)
x.add("commit_apply", call, **fitting)
