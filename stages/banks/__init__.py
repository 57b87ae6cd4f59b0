"""Banks of problems: reading them as published, merging them, and splitting them by identity."""

from stages.banks.formats import load_bank
from stages.banks.merge import merge_banks
from stages.banks.problems import (
    DOMAINS,
    Assessor,
    Choice,
    Domain,
    Problem,
    Program,
    Split,
    Test,
    Value,
    draw,
    identity_of,
    split_of,
)

__all__ = [
    "DOMAINS",
    "Assessor",
    "Choice",
    "Domain",
    "Problem",
    "Program",
    "Split",
    "Test",
    "Value",
    "draw",
    "identity_of",
    "load_bank",
    "merge_banks",
    "split_of",
]
