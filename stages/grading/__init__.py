"""Decides whether completions answer their problems."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stages.grading.grader import grade
    from stages.grading.grades import Grade

__all__ = ["Grade", "grade"]


def __getattr__(name: str) -> object:
    """Load the grader on first use: `cas-run --help` imports this package for its command."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from stages.grading.grader import grade
    from stages.grading.grades import Grade

    return {"Grade": Grade, "grade": grade}[name]
