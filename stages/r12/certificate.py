"""The parameter certificate: what each part of a system counts, against a ceiling."""

from collections.abc import Mapping

from runner import Check, Table


def certificate(parts: Mapping[str, int], ceiling: int) -> Table:
    total = sum(parts.values())
    rows = (
        *parts.items(),
        ("complete system", total),
        (f"room below {ceiling:,}", ceiling - total),
    )
    return Table("Parameters", ("part", "parameters"), tuple((name, f"{n:,}") for name, n in rows))


def under_ceiling(parts: Mapping[str, int], ceiling: int, group: str) -> Check:
    return Check("parameters of the system", sum(parts.values()), "<", ceiling, group=group)
