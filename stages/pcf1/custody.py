"""The pre-score authorization. A fault is counted here and fails the gate; it stops nothing."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from runner import Job, Table, read_evidence, stage
from schemas.canonical import sha256
from schemas.jobs import Evidence
from stages.common.receipts import Link
from stages.common.rows import load_record, load_rows, write_record, write_rows
from stages.lm.settings import Decoding
from stages.pcf1 import chain
from stages.pcf1.records import GENERATED, LINEAGES, Authorization, Entry, Selection
from stages.revision.prompts import with_drafts
from stages.revision.records import ANSWERS, PROBE, VERSIONS, Answer, Source
from stages.revision.shards import covered, exactly

ENTRIES = "entries.jsonl"
AUTHORIZATION = "authorization.json"


@stage(sandbox=True)
def custody(
    job: Job,
    receipts: Path,
    sources: Path,
    drafts: Path,
    arms: dict[str, list[Path]],
    commit: Path,
    probed: dict[str, Path],
    *,
    prompts: dict[str, str],
    decoding: Decoding,
    data: list[str],
) -> None:
    """`prompts` is by arm; `probed` has the output of each earlier stage that ran the sandbox."""
    board = load_rows(sources, Source)
    drafted = load_rows(drafts / ANSWERS, Answer)
    texts = {arm: with_drafts(prompts[arm], board, drafted) for arm in GENERATED}
    answers = {arm: covered(arms[arm], board, decoding.batch) for arm in GENERATED}
    selections = exactly(commit / "selections.jsonl", Selection, board)
    entries = [
        Entry(
            source.identity,
            prompts={arm: sha256(texts[arm][at].encode()) for arm in GENERATED},
            answers={arm: answer for arm in GENERATED if (answer := answers[arm][at])},
            selection=selections[at],
        )
        for at, source in enumerate(board)
    ]

    evidence = read_evidence(receipts)
    links = list(chain.links(evidence, data))
    for name, output in probed.items():
        links.append(Link("sandbox", name, str(job.probe), load_record(output / PROBE, str)))
    admitted = load_record(probed["mechanics"] / VERSIONS, str)
    makers = {f"arm_{arm}[{n}]": shard for arm in arms for n, shard in enumerate(arms[arm])}
    for name, output in (makers | {"commit_apply": commit}).items():
        links.append(Link("environment", name, admitted, load_record(output / VERSIONS, str)))
    accesses = list(chain.accesses(evidence))
    broken = [link for link in links if link.expected != link.found]

    faults = _faults(entries, decoding.max_new_tokens)
    for kind in chain.KINDS:
        faults[f"{kind} mismatches"] = sum(link.kind == kind for link in broken)
    for counter in chain.COUNTERS:
        faults[f"{counter} accesses"] = sum(access.counter == counter for access in accesses)

    write_rows(job.out / ENTRIES, entries)
    write_rows(job.out / "links.jsonl", links)
    write_rows(job.out / "accesses.jsonl", accesses)
    authorization = Authorization(
        board=len(board),
        entries=sha256((job.out / ENTRIES).read_bytes()),
        probe=job.probe,
        faults=faults,
        consistent=sum(map(_consistent, entries)),
    )
    write_record(job.out / AUTHORIZATION, authorization)
    job.count("links", len(links))
    job.show(_devices(evidence))
    found = [(x.kind, f"{x.subject}: {x.found}, not {x.expected}") for x in broken]
    if found := found + [(access.counter, access.what) for access in accesses]:
        job.show(Table("Breaks in custody", ("kind", "what"), tuple(found)))


def _devices(evidence: Evidence) -> Table:
    """The protocol pins no device, so arms on different ones are shown and not counted."""
    receipts = (r for r in evidence.receipts.values() if r.claim.stage.startswith("arm_"))
    jobs = Counter((receipt.claim.stage, receipt.usage.device) for receipt in receipts)
    rows = tuple((*where, count) for where, count in sorted(jobs.items()))
    return Table("Devices of the matched arms", ("stage", "device", "shards"), rows)


def _faults(entries: Sequence[Entry], budget: int) -> dict[str, int]:
    answers = [(a, entry.prompts[arm]) for entry in entries for arm, a in entry.answers.items()]
    selections = [entry.selection for entry in entries if entry.selection]
    return {
        "empty candidates": sum(not answer.text.strip() for answer, _ in answers),
        "malformed candidates": sum(
            answer.prompt != prompt or not 0 < answer.generated_tokens <= budget
            for answer, prompt in answers
        ),
        "empty selections": sum(not selection.text.strip() for selection in selections),
        "malformed selections": sum(not _well_chosen(entry) for entry in entries),
        "truncated assessments": sum(selection.truncated for selection in selections),
    }


def _winners(entry: Entry) -> list[bytes]:
    """What each order's scores select: the higher, and of equals the first by its bytes."""
    chosen = entry.selection
    if not chosen or not entry.answers.keys() >= set(LINEAGES):
        return []
    texts = [entry.answers[lineage].text.encode() for lineage in LINEAGES]
    orders = (chosen.scores, chosen.swapped[::-1])
    return [min(zip((-a, -b), texts, strict=True))[1] for a, b in orders]


def _consistent(entry: Entry) -> bool:
    return len(set(_winners(entry))) == 1


def _well_chosen(entry: Entry) -> bool:
    """Whether the selection is, byte for byte, its lineage's candidate and the one that won."""
    chosen, winners = entry.selection, _winners(entry)
    if not chosen or not winners or chosen.lineage not in LINEAGES:
        return False
    return chosen.text == entry.answers[chosen.lineage].text == winners[0].decode()
