"""Counts ER-CST's metrics and gate again from raw evidence: in the graph, and for `cas-run audit`.

On purpose it shares no code with the stages and needs no torch. It reads plain JSON and the
checkpoint's bytes, and runs each arm's motor and reader from their weights.
"""

import hashlib
import json
import math
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

from runner import Check, Job, stage
from schemas.errors import Damaged
from schemas.plan import Plan

Read = Callable[[str, str], bytes]  # a stage and a path, to that file; none asked for is sealed
Counts = dict[str, list[int]]

_ARMS = ("treatment", "family_deranged", "equality_ablated")
_FIELDS = ("initial", "cards", "events", "halts", "position")
_POINTERS = ("line_pointers", "binding_pointers", "initial_pointers", "query_pointer")
_STATES = ("012", "021", "102", "120", "201", "210")
_TRUE = {
    "motor": [
        [_STATES.index("".join(state[int(place)] for place in card)) for card in _STATES]
        for state in _STATES
    ],
    "reader": [[int(role) for role in state] for state in _STATES],
}


@stage
def assessment(job: Job, made: dict[str, Path], *, thresholds: dict[str, str]) -> None:
    """Of the pilot's output it reads only the copy of the store's records."""
    metrics, checks = _recount(lambda name, path: (made[name] / path).read_bytes(), thresholds)
    (job.out / "metrics.json").write_text(json.dumps(metrics))
    (job.out / "checks.json").write_text(json.dumps(list(map(_plain, checks))))


def assess(plan: Plan, read: Read) -> list[Check]:
    try:
        [thresholds] = (s.parameters["thresholds"] for s in plan.stages if s.name == "assessment")
        metrics, checks = _recount(read, thresholds)
        said = {(c["group"], c["name"]): c for c in json.loads(read("pilot", "checks.json"))}
        pairs: dict[str, Any] = {
            "metrics": (metrics, json.loads(read("pilot", "metrics.json"))),
            "checks": ({(c.group, c.name): _plain(c) for c in checks}, said),
        }
    except (LookupError, TypeError, ValueError, ArithmeticError, struct.error) as error:
        raise Damaged(f"the evidence is not ER-CST's ({error!r}); it cannot be recounted") from None
    for name, (mine, theirs) in pairs.items():
        same = [key for key in mine if mine[key] == theirs.get(key)]
        apart = len({*mine, *theirs}) - len(same)
        checks.append(Check(f"{name} that differ", apart, "==", 0, group="independent_match"))
    return checks


def _plain(check: Check) -> dict[str, object]:
    sides = {"left": str(check.left), "relation": check.relation, "right": str(check.right)}
    return {"group": check.group, "name": check.name, **sides, "passed": check.passed}


def _recount(read: Read, thresholds: dict[str, str]) -> tuple[Counts, list[Check]]:
    def rows(path: str) -> list[Any]:
        return [json.loads(line) for line in read("score", path).splitlines()]

    weights, targets = read("checkpoint", "weights.safetensors"), rows("targets.jsonl")
    tables = {arm: {p: _table(weights, arm, p, len(_TRUE[p][0])) for p in _TRUE} for arm in _ARMS}
    right: Counter[str] = Counter()
    seen: Counter[str] = Counter()
    for arm in _ARMS:
        for target, packet in zip(targets, rows(f"{arm}.jsonl"), strict=True):
            for name, hit in _hits(target, packet, tables[arm]):
                right[f"{arm}: {name}"] += hit
                seen[f"{arm}: {name}"] += 1
    metrics = {name: [right[name], seen[name]] for name in sorted(seen)}
    return metrics, [*_rates(metrics, thresholds), *_artifacts(read, weights, tables)]


def _header(weights: bytes) -> tuple[dict[str, Any], int]:
    """The tensors of a safetensors file, and where its data starts."""
    end = 8 + int.from_bytes(weights[:8], "little")
    return {k: v for k, v in json.loads(weights[8:end]).items() if k != "__metadata__"}, end


def _table(weights: bytes, arm: str, part: str, choices: int) -> list[list[int]]:
    """What a network of one ReLU layer answers to each state and choice, both one-hot."""
    header, start = _header(weights)

    def tensor(name: str) -> list[tuple[float, ...]]:
        entry = header[f"{arm}.machine.{part}.{name}"]
        first, last = entry["data_offsets"]
        row = f"<{math.prod(entry['shape'][1:])}f"
        return list(struct.iter_unpack(row, weights[start + first : start + last]))

    lower = list(zip(tensor("hidden.weight"), tensor("hidden.bias"), strict=True))
    upper = list(zip(tensor("result.weight"), tensor("result.bias"), strict=True))

    def cell(state: int, choice: int) -> int:
        hidden = [max(0.0, w[state] + w[6 + choice] + bias) for w, (bias,) in lower]
        scores = [bias + sum(a * b for a, b in zip(w, hidden, strict=True)) for w, (bias,) in upper]
        return scores.index(max(scores))

    return [[cell(state, choice) for choice in range(choices)] for state in range(6)]


def _run(packet: dict[str, Any], tables: dict[str, Any]) -> tuple[int, int]:
    [state], [position] = packet["initial"], packet["position"]
    for event, halt in zip(packet["events"], packet["halts"], strict=True):
        if halt:
            break
        state = tables["motor"][state][packet["cards"][event]]
    return state, tables["reader"][state][position]


def _hits(target: Any, packet: Any, tables: dict[str, Any]) -> Iterator[tuple[str, bool]]:
    """It believes neither the recorded states and answers nor those of the board."""
    gold = target["fields"]
    depth = gold["halts"].index(1)
    hit = {name: gold[name] == packet[name] for name in _FIELDS + _POINTERS}
    hit["events"] = all(gold["events"][n] == packet["events"][n] for n in range(9) if n != depth)
    hit["packet"] = all(map(hit.get, _FIELDS))
    found, wanted = _run(packet, tables), _run(gold, _TRUE)
    hit["state"], hit["answer"] = found[0] == wanted[0], found[1] == wanted[1]
    yield from hit.items()
    for part in ("", f", depth {depth}", f", renderer {target['renderer']}"):
        yield f"joint{part}", hit["packet"] and found == wanted


def _rates(metrics: Counts, limit: dict[str, str]) -> Iterator[Check]:
    rates = {name: Fraction(right, rows) for name, (right, rows) in metrics.items()}
    for key, rate in rates.items():
        arm, _, name = key.partition(": ")
        if arm == "treatment":
            kind = "field" if name in _FIELDS else "pointer" if name in _POINTERS else "overall"
            kind = name.split()[1] if name.startswith("joint, ") else kind
            yield Check(name, rate, ">=", limit[kind], group=kind + "s" * (kind != "overall"))
            continue
        if name in ("packet", "joint"):
            lead = rates[f"treatment: {name}"] - rate
            yield Check(f"{name} over {arm}", lead, ">=", limit["advantage"], group="advantage")
        if name in ("packet", "state"):
            most = limit[f"negative_{name}"]
            yield Check(f"{name} of {arm}", rate, "<=", most, group="negative_arms")


def _artifacts(read: Read, weights: bytes, tables: dict[str, Any]) -> Iterator[Check]:
    census = json.loads(read("board", "census.json"))
    certificate = json.loads(read("certificate", "certificate.json"))
    binding = json.loads(read("checkpoint", "binding.json"))
    scored = json.loads(read("score", "scored.json"))
    records = json.loads(read("pilot", "custody.json"))
    fitted = [binding["arms"][arm] for arm in _ARMS]

    sizes: Counter[str] = Counter()
    for name, entry in _header(weights)[0].items():
        sizes[name.partition(".")[0]] += math.prod(entry["shape"])
    total = certificate["parameters"]["trunk"] + max(sizes.values())
    yield Check("parameters of the system", total, "<", 200_000_000, group="parameters")
    for arm, fit in zip(_ARMS, fitted, strict=True):
        for part, cells in (("motor", 36), ("reader", 18)):
            found = tables[arm][part]
            exact = sum(found[s][c] == x for s in range(6) for c, x in enumerate(_TRUE[part][s]))
            yield Check(f"{part} cells of {arm}", exact, "==", cells, group="tables")
        others = {fit["parent"], scored["parent"]} - {certificate["parent"]}
        yield Check(f"other parent digests in {arm}", len(others), "==", 0, group="parent")

    def sha(data: bytes) -> str:
        return hashlib.sha256(data).hexdigest()

    train = sha(read("board", "train.jsonl"))
    agreeing = [
        sha(weights) == binding["weights"] == scored["weights"],
        scored["development"] == records["seals"]["board/development.jsonl"],
        census["files"]["confirmation"] == records["seals"]["board/confirmation.jsonl"],
        sha(read("score", "targets.jsonl")) == census["targets"],
        *(fit["train"] == train == census["files"]["train"] for fit in fitted),
    ]
    budgets = {json.dumps(fit["budget"], sort_keys=True) for fit in fitted}
    before, after = (_looks(each, census["pins"]) for each in (binding["custody"], records))
    for name, count, needed in (
        ("artifact hashes that differ", agreeing.count(False), 0),
        ("distinct starts and budgets", len(budgets), 1),
        ("accesses before the checkpoint", before["development"] + before["confirmation"], 0),
        ("development accesses", after["development"], 1),
        ("confirmation accesses", after["confirmation"], 0),
    ):
        yield Check(name, count, "==", needed, group="custody")


def _looks(records: dict[str, Any], pins: dict[str, str]) -> Counter[str]:
    split_of = dict.fromkeys(records["seals"].values(), "log")
    split_of |= {records["seals"][f"board/{s}.jsonl"]: s for s in ("development", "confirmation")}
    split_of |= {digest: split for split, digest in pins.items()}
    return Counter(
        split_of.get(opening["digest"], "confirmation")
        for opening in records["openings"]
        if (opening["kind"], opening["reason"]) != ("custodian", "")
    )
