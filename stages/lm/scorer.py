"""The commit scorer: it scores each candidate alone and commits to the higher one, whole."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from safetensors.torch import save as serialize
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss, softplus

from schemas.canonical import Frozen
from schemas.errors import Error, Invalid
from stages.lm import Progress, adapters, packing
from stages.lm.fitting import without_middle
from stages.lm.model import Model
from stages.lm.settings import CommitRecipe
from stages.lm.training import Curve, deal, shuffled, train

HEAD = "head.safetensors"

# Pairs scored together: enough to fill the passes, few enough for `progress` to move.
_BATCH = 64


class Pair(NamedTuple):
    problem: str
    candidates: tuple[str, str]


class GradedPair(NamedTuple):
    pair: Pair
    correct: tuple[bool, bool]
    domain: str


class ScorerFit(Frozen, frozen=True):
    """What a fit did. `strata` counts the pairs drawn, by "domain/outcome class"."""

    curve: Curve
    trainables: int
    strata: dict[str, int]
    truncated: int
    tokens: int


class Choice(Frozen, frozen=True):
    """`chosen` indexes the pair's candidates; `consistent` compares the two orders' choices.

    `scores` and `swapped` are each in the order in which that pass showed the candidates.
    """

    chosen: int
    scores: tuple[float, float]
    swapped: tuple[float, float]
    consistent: bool
    truncated: bool
    tokens: int


class _Encoded(NamedTuple):
    rows: list[list[int]]
    truncated: bool

    @property
    def tokens(self) -> int:
        return sum(map(len, self.rows))


def fit_scorer(
    model: Model,
    pairs: Sequence[GradedPair],
    recipe: CommitRecipe,
    out: Path,
    progress: Progress | None = None,
) -> ScorerFit:
    """Fit a new head and the adapter that `model` has, and save both in `out`.

    Draws take turns among the domains and outcome classes that have a pair at all.
    """
    weights = adapters.parameters(model.network)
    if not weights:
        raise Invalid("the commit scorer starts from an adapter; load the model with one")
    if not pairs:
        raise Invalid("the commit scorer has no calibration pairs; use more training identities")
    drawn = deal(_balanced(pairs, random.Random(recipe.seed)), recipe.updates, recipe.accumulation)
    updates = [
        [(_encode(model, graded.pair, recipe.context), graded.correct) for graded in update]
        for update in drawn
    ]
    torch.manual_seed(recipe.seed)
    head = _head(model.network, recipe.head_width)

    def losses(update: list[tuple[_Encoded, tuple[bool, bool]]]) -> Iterator[Tensor]:
        for part in packing.passes(model.network, [encoded.tokens for encoded, _ in update]):
            toward = packing.send([a - b for _, (a, b) in update[part]], model.network)
            scores = _scores(model.network, head, [encoded.rows for encoded, _ in update[part]])
            each = pair_losses(scores[:, 0] - scores[:, 1], toward, recipe.tie_weight)
            yield each.sum() / len(update)

    groups = [(weights, recipe.backbone_rate), (list(head.parameters()), recipe.head_rate)]
    curve = train(groups, updates, losses, progress)
    adapters.save(model.network, out)
    (out / HEAD).write_bytes(serialize(head.state_dict()))

    seen = [encoded for update in updates for encoded, _ in update]
    return ScorerFit(
        curve=curve,
        trainables=sum(weight.numel() for group, _ in groups for weight in group),
        strata=dict(Counter(_stratum(graded) for update in drawn for graded in update)),
        truncated=sum(encoded.truncated for encoded in seen),
        tokens=sum(encoded.tokens for encoded in seen),
    )


def pair_losses(margins: Tensor, toward: Tensor, tie_weight: float) -> Tensor:
    """`toward` is 1 where only the first candidate is correct, -1 for the second, 0 for a tie."""
    tied = smooth_l1_loss(margins, torch.zeros_like(margins), reduction="none")
    return torch.where(toward == 0, tie_weight * tied, softplus(-margins * toward))


@torch.no_grad()
def choose(
    model: Model,
    scorer: Path,
    pairs: Sequence[Pair],
    recipe: CommitRecipe,
    progress: Progress | None = None,
) -> list[Choice]:
    """Apply the scorer saved in `scorer`, whose adapter replaces the one that `model` has.

    The model runs once for each order of the candidates. `progress` counts pairs.
    """
    model.use(scorer)
    head = _head(model.network, recipe.head_width)
    try:
        head.load_state_dict(load_file(scorer / HEAD))
    except (OSError, RuntimeError, SafetensorError) as error:
        raise Invalid(
            f"the scorer's head cannot be loaded: {error}; use the recipe that it was fitted with"
        ) from None

    choices = []
    for start in range(0, len(pairs), _BATCH):
        batch = pairs[start : start + _BATCH]
        encoded = [_encode(model, pair, recipe.context) for pair in batch]
        given = _scores(model.network, head, [item.rows for item in encoded])
        swapped = _scores(model.network, head, [item.rows[::-1] for item in encoded])
        if not (given + swapped).isfinite().all():
            raise Error("the commit scorer gave a score that is not finite; check its weights")
        for pair, item, ab, ba in zip(
            batch, encoded, given.tolist(), swapped.tolist(), strict=True
        ):
            winner = _winner(pair.candidates, ab)
            choices.append(
                Choice(
                    chosen=pair.candidates.index(winner),
                    scores=tuple(ab),
                    swapped=tuple(ba),
                    consistent=winner == _winner(pair.candidates[::-1], ba),
                    truncated=item.truncated,
                    tokens=2 * item.tokens,
                )
            )
        if progress:
            progress(len(choices), len(pairs))
    return choices


def _winner(candidates: Sequence[str], scores: Sequence[float]) -> str:
    """The higher score wins; of equals, the candidate whose UTF-8 bytes sort first."""
    return min((-score, text) for score, text in zip(scores, candidates, strict=True))[1]


def _scores(network: Any, head: nn.Module, pairs: Sequence[Sequence[list[int]]]) -> Tensor:
    """[pairs, 2]. Rounding can depend on a row's place in a pass, so content decides the place."""
    rows = sorted({tuple(row) for pair in pairs for row in pair})
    place = {row: index for index, row in enumerate(rows)}
    wanted = packing.send([[place[tuple(row)] for row in pair] for pair in pairs], network)
    scores: Tensor = head(packing.final_states(network, rows).float())
    return scores[wanted, 0]


def _head(network: Any, width: int) -> nn.Module:
    hidden = network.config.get_text_config().hidden_size
    # Only differences of scores matter, so the last layer has no bias.
    layers = nn.Sequential(nn.Linear(hidden, width), nn.GELU(), nn.Linear(width, 1, bias=False))
    return layers.to(network.device)


def _encode(model: Model, pair: Pair, context: int) -> _Encoded:
    most = min(context, model.context)
    prompt = model.chat.prompt(pair.problem)
    rows = [prompt + model.chat.answer(candidate) for candidate in pair.candidates]
    return _Encoded([without_middle(row, most) for row in rows], max(map(len, rows)) > most)


def _stratum(graded: GradedPair) -> str:
    first, second = graded.correct
    return f"{graded.domain}/{('neither', 'first', 'second', 'both')[first + 2 * second]}"


def _balanced(pairs: Sequence[GradedPair], rng: random.Random) -> Iterator[GradedPair]:
    strata = defaultdict(list)
    for graded in pairs:
        strata[_stratum(graded)].append(graded)
    streams = [shuffled(strata[name], rng) for name in sorted(strata)]
    return map(next, cycle(rng.sample(streams, len(streams))))
