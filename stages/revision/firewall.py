"""Keeps sealed data, and names that suggest it, away from every job that loads a model."""

from collections.abc import Iterable

from runner import Experiment
from schemas.errors import Invalid

WORDS = ("holdout", "product", "public")
KEYS = "assessors"  # the folder of the source freeze's output that holds every assessor


def guarded(arguments: Iterable[str]) -> bool:
    """Whether a job with these inputs is behind the firewall, before the freeze and in custody."""
    return "model" in arguments


def barred_words(*names: str) -> list[str]:
    return [word for word in WORDS if any(word in name.lower() for name in names)]


def shows_keys(path: str) -> bool:
    """Whether this path in the source freeze's output reaches an assessor."""
    return path.partition("/")[0] in ("", KEYS)


def check_firewall(x: Experiment) -> None:
    """Raise Invalid if a stage with a `model` input breaks the firewall.

    It covers the names of the stage and its inputs; never a problem's text or the store's place.
    """
    stages = [step.stage for step in x.steps.values()]
    custodians = {s.name for s in stages if any(e.opening == "custodian" for e in s.inputs)}
    for stage in stages:
        if not guarded(edge.argument for edge in stage.inputs):
            continue
        for edge in stage.inputs:
            what = f"stage {stage.name} loads a model and reads {edge.label}"
            names = (stage.name, edge.argument, str(edge.key), edge.label, *edge.only)
            if words := barred_words(*names):
                raise Invalid(f"{what}, so none of their names may hold {words[0]!r}; rename it")
            if edge.opening or (edge.stage in custodians and shows_keys(edge.path)):
                raise Invalid(f"{what}, which holds sealed data or assessors; pass only its inputs")
