"""Counts PCF1's gate again from row-level evidence, for `cas-run audit`.

On purpose it shares no code with the stages: it reads plain JSON and has its own arithmetic.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

from runner import Check
from schemas.errors import Damaged
from schemas.plan import Plan

Rows = list[dict[str, Any]]

_DOMAINS = ("math", "logic", "code")
_HASHES = ("model", "data", "runtime", "environment", "sandbox", "checkpoint", "result", "compute")
_CHOICES = ["revision", "unchanged"]


def assess(plan: Plan, read: Callable[[str, str], bytes]) -> list[Check]:
    """`read(stage, path)` gives a file of a stage's output; none that it asks for is sealed."""

    def rows(stage: str, path: str) -> Rows:
        return [json.loads(line) for line in read(stage, path).splitlines()]

    parameters = {stage.name: stage.parameters for stage in plan.stages}
    try:
        board = [row["identity"] for row in rows("source_freeze", "inputs/development.jsonl")]
        results, entries = rows("score", "results.jsonl"), rows("custody", "entries.jsonl")
        budget = parameters["custody"]["decoding"]["max_new_tokens"]
        links, accesses = rows("custody", "links.jsonl"), rows("custody", "accesses.jsonl")
        return [
            *_capability(results, entries, parameters["gate"]["thresholds"]),
            *_coverage(board, results, entries),
            *_faults(entries, budget, links, accesses),
        ]
    except (LookupError, TypeError, ValueError) as error:
        raise Damaged(f"the evidence is not PCF1's ({error!r}); it cannot be recounted") from None


def _capability(results: Rows, entries: Rows, shares: dict[str, str]) -> Iterator[Check]:
    entry_of = {entry["identity"]: entry for entry in entries}
    right: Counter[tuple[str, str]] = Counter()
    kept: Counter[str] = Counter()
    for row in results:
        marks = {arm: bool(grade["correct"]) for arm, grade in row["grades"].items()}
        # A commit is as right as the candidate that it copies, whatever the score says of it.
        entry = entry_of.get(row["identity"])
        if entry and _is_copy(entry):
            marks["commit"] = marks[entry["selection"]["lineage"]]
        for arm in filter(marks.get, marks):
            right.update([(arm, ""), (arm, row["domain"])])
            kept[arm] += marks.get("commit", False)

    def up(name: str, whole: int = len(results)) -> int:
        share = Fraction(shares[name])
        return -(-share.numerator * whole // share.denominator)

    def ahead(group: str, arm: str, other: str, by: int, domain: str = "") -> Check:
        name = f"{arm} - {other}, {domain}" if domain else f"{arm} - {other}"
        return Check(name, right[arm, domain] - right[other, domain], ">=", by, group=group)

    host, careful = "capable_host", "conservative_commitment"
    yield Check("unchanged", right["unchanged", ""], ">=", up("capable_host"), group=host)
    yield ahead("useful_learned_commitment", "commit", "revision", up("commit_gain"))
    for control in ("unchanged", "self_refine"):
        yield ahead("causal_revision_margin", "revision", control, up(f"over_{control}"))
    for arm in _CHOICES:
        needed = up("retention", right[arm, ""])
        yield Check(f"commit keeps of {arm}", kept[arm], ">=", needed, group=careful)
    for domain in _DOMAINS:
        yield Check(f"unchanged, {domain}", right["unchanged", domain], ">=", 1, group=host)
        yield ahead("revision_retention", "revision", "unchanged", 0, domain)
        yield ahead("revision_retention", "revision", "self_refine", 0, domain)
        yield ahead(careful, "commit", "revision", 0, domain)


def _coverage(board: list[str], results: Rows, entries: Rows) -> Iterator[Check]:
    made: dict[str, set[str]] = {arm: set() for arm in (*_CHOICES, "self_refine", "commit")}
    for entry in entries:
        for arm, answer in (entry["answers"] | {"commit": entry["selection"]}).items():
            made[arm] |= {answer["identity"]} if answer else set()
    scored = {row["identity"] for row in results}
    counts = {f"{arm} covers": len(scored.intersection(board, made[arm])) for arm in made}
    counts["identities scored"] = len(results)
    picks = [(_pick(entry, "scores"), _pick(entry, "swapped")) for entry in entries]
    counts["order-consistent"] = sum(one is not None and one == two for one, two in picks)
    for name, count in counts.items():
        yield Check(name, count, "==", len(board), group="complete_custody")


def _faults(entries: Rows, budget: int, links: Rows, accesses: Rows) -> Iterator[Check]:
    found = Counter(f"{row['kind']} mismatches" for row in links if row["expected"] != row["found"])
    found.update(f"{row['counter']} accesses" for row in accesses)
    for entry in entries:
        for arm, answer in entry["answers"].items():
            found["empty candidates"] += not answer["text"].split()
            in_budget = answer["generated_tokens"] in range(1, budget + 1)
            as_asked = answer["prompt"] == entry["prompts"][arm]
            found["malformed candidates"] += not (in_budget and as_asked)
        sound = _is_copy(entry)
        if chosen := entry["selection"]:
            found["empty selections"] += not chosen["text"].split()
            found["truncated assessments"] += chosen["truncated"]
            sound = sound and chosen["text"] == _pick(entry, "scores")
        found["malformed selections"] += not sound
    names = [f"{x} {y}" for x in ("empty", "malformed") for y in ("candidates", "selections")]
    names += ["truncated assessments", *(f"{kind} mismatches" for kind in _HASHES)]
    names += [f"{counter} accesses" for counter in ("holdout", "product", "public", "assessor")]
    for name in names:
        yield Check(name, found[name], "==", 0, group="complete_custody")


def _pick(entry: dict[str, Any], order: str) -> str | None:
    """The text that one order's scores select, if there are two candidates and their scores."""
    shown = _CHOICES if order == "scores" else _CHOICES[::-1]
    texts: list[str] = [entry["answers"][arm]["text"] for arm in shown if arm in entry["answers"]]
    if len(texts) < 2 or not entry["selection"]:
        return None
    first, second = entry["selection"][order]
    if first == second:
        return min(texts, key=str.encode)
    return texts[0] if first > second else texts[1]


def _is_copy(entry: dict[str, Any]) -> bool:
    chosen = entry["selection"]
    offered = [(arm, answer["text"]) for arm, answer in entry["answers"].items() if arm in _CHOICES]
    return bool(chosen) and (chosen["lineage"], chosen["text"]) in offered
