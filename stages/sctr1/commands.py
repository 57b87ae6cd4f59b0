"""The two outputs that a commanding arm may write."""

from stages.sctr1.records import Command

KEEP, REVISE = "<KEEP>", "<REVISE>"


def spell(keep: bool, replacement: str) -> str:
    """The output that a fit is taught."""
    return KEEP if keep else f"{REVISE}\n{replacement}"


def parse(output: str, draft: str, *, cut_off: bool = False) -> tuple[Command, str | None]:
    """The command, and the text that it commits: all of the draft, all of a replacement, or none.

    Nothing is trimmed or repaired. A KEEP that was cut off might have gone on, so it is malformed.
    A replacement that was cut off is graded as it stands, like any other arm's answer.
    """
    if output == KEEP and not cut_off:
        return "keep", draft
    first, _, replacement = output.partition("\n")
    another = KEEP in replacement or REVISE in replacement
    if first == REVISE and replacement.strip() and not another:
        return "revise", replacement
    return "malformed", None
