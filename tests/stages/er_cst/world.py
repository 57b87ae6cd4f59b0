"""The store's records, as a stage receives them."""

from schemas.jobs import Evidence
from schemas.seals import Opening

LOG = "1" * 64


def opening(digest, kind="job", reason=""):
    return Opening(digest, kind, "2026-01-01T00:00:00Z", reason=reason)


def evidence(census, *openings):
    seals = {f"board/{s}.jsonl": census.files[s] for s in ("development", "confirmation")}
    return Evidence("frozen", (), {}, {}, seals | {"score.log": LOG}, openings)
