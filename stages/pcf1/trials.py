"""The trials of the commit scorer. Each says whether one mechanism works on a loaded model."""

from collections.abc import Sequence
from pathlib import Path

import torch
from msgspec.structs import replace

from stages.lm import scorer
from stages.lm.fitting import Presentation
from stages.lm.model import Model
from stages.lm.settings import CommitRecipe
from stages.revision.trials import DRAFT


def commits(model: Model, rows: Sequence[Presentation], recipe: CommitRecipe, out: Path) -> bool:
    """Fit a scorer for one update, on made-up labels, and show it each pair both ways."""
    pairs = [scorer.Pair(row.prompt, (row.target, DRAFT)) for row in rows]
    graded = [scorer.GradedPair(pair, (True, False), "") for pair in pairs]
    scorer.fit_scorer(model, graded, replace(recipe, updates=1, accumulation=len(pairs)), out)
    choices = scorer.choose(model, out, pairs, recipe)
    return all(choice.consistent for choice in choices)


def bears_commit(model: Model, recipe: CommitRecipe, out: Path) -> bool:
    """Whether memory holds one update of the scorer with every row full."""
    filler = "7 " * recipe.context
    # The scorer would run equal rows only once.
    pairs = [scorer.Pair(filler, (f"{n} a", f"{n} b")) for n in range(recipe.accumulation)]
    graded = [scorer.GradedPair(pair, (True, False), "") for pair in pairs]
    try:
        scorer.fit_scorer(model, graded, replace(recipe, updates=1), out)
    except torch.OutOfMemoryError:
        return False
    return True
