"""The six conjuncts."""

from collections.abc import Sequence
from pathlib import Path

from runner import Check, Job, stage
from stages.banks import DOMAINS
from stages.common.rows import load_record, load_rows
from stages.pcf1.custody import AUTHORIZATION
from stages.pcf1.records import ARMS, LINEAGES, Authorization
from stages.pcf1.settings import Thresholds
from stages.revision.records import RESULTS, Result
from stages.revision.tally import Tally, at_least, least


@stage
def gate(job: Job, custody: Path, score: Path, *, thresholds: Thresholds) -> list[Check]:
    authorization = load_record(custody / AUTHORIZATION, Authorization)
    results = load_rows(score / RESULTS, Result)
    return _capability(results, thresholds) + _custody(results, authorization)


def _capability(results: Sequence[Result], thresholds: Thresholds) -> list[Check]:
    tally = Tally(results, ARMS)
    solved, rows, margin, no_loss = tally.solved, tally.rows, tally.margin, tally.no_loss
    conjuncts = {
        "capable_host": {
            "unchanged": (len(solved["unchanged"]), least(thresholds.capable_host, tally.board)),
            **{
                f"unchanged, {name}": (len(solved["unchanged"] & rows[name]), 1) for name in DOMAINS
            },
        },
        "causal_revision_margin": {
            **margin("revision", "unchanged", thresholds.over_unchanged),
            **margin("revision", "self_refine", thresholds.over_self_refine),
        },
        "revision_retention": no_loss("revision", "unchanged") | no_loss("revision", "self_refine"),
        "useful_learned_commitment": margin("commit", "revision", thresholds.commit_gain),
        "conservative_commitment": {
            **{
                f"commit keeps of {arm}": (
                    len(solved["commit"] & solved[arm]),
                    least(thresholds.retention, solved[arm]),
                )
                for arm in LINEAGES
            },
            **no_loss("commit", "revision"),
        },
    }
    return at_least(conjuncts)


def _custody(results: Sequence[Result], authorization: Authorization) -> list[Check]:
    whole = {f"{arm} covers": sum(arm in row.grades for row in results) for arm in ARMS}
    whole |= {"identities scored": len(results), "order-consistent": authorization.consistent}
    sides = {name: (count, authorization.board) for name, count in whole.items()}
    sides |= {name: (count, 0) for name, count in authorization.faults.items()}
    return [
        Check(name, found, "==", needed, group="complete_custody")
        for name, (found, needed) in sides.items()
    ]
