"""The base and the motor: greedy decoding, and the losses of both. No arithmetic happens here."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import sdpa_kernel
from torch.nn.functional import cross_entropy, linear, pad
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from schemas.errors import Invalid
from stages.digit_motor.grammar import ALPHABET, DIGITS, END, SITE, START, Transition, route
from stages.digit_motor.records import WEIGHTS, Reply
from stages.lm import Progress
from stages.lm.packing import KERNELS
from stages.r12 import modules
from stages.r12.settings import Trunk
from stages.r12.trunk import load_trunk

_DAMPING = 0.01  # of the mean variance: keeps whitening from magnifying rounding noise


class Base:
    """The trunk with its head. It reads and writes the grammar at one token a character."""

    def __init__(self, model: Path, trunk: Trunk, taught: Path | None = None) -> None:
        self.trunk, self.dtype = load_trunk(model, trunk), trunk.dtype
        self.network = self.trunk.network
        self.decoder, self.head = self.network.get_decoder(), self.network.get_output_embeddings()
        # What teaching changes. The embeddings and the head stay the trunk's.
        embeddings = self.network.get_input_embeddings()
        parts = (part for part in self.decoder.children() if part is not embeddings)
        self.body = nn.ModuleList(part for part in parts if modules.count(part))
        if taught:
            modules.restore(self.body, taught / WEIGHTS)
        self.ids = {c: self.trunk.tokenizer.backend_tokenizer.token_to_id(c) for c in ALPHABET}
        if absent := [c for c, token in self.ids.items() if token is None]:
            raise Invalid(
                f"the model's tokenizer has no token for {absent[0]!r} alone; pin a model that "
                f"has one for each of {ALPHABET}"
            )
        self.characters = {token: c for c, token in self.ids.items()}
        self.digits = torch.tensor(self.spell(DIGITS), device=self.trunk.device)

    def spell(self, text: str) -> list[int]:
        return [self.ids[character] for character in text]

    def encode(self, text: str) -> list[int]:
        """Any text. The grammar's characters are spelled, as in a state line.

        A tokenizer would join some, as in `>=`, and that alone would keep the router from firing.
        """
        pieces = re.split(f"([{re.escape(ALPHABET)}]+)", text)  # the grammar's are the odd ones
        return [
            token
            for n, (piece, split) in enumerate(zip(pieces, self.trunk.encode(pieces), strict=True))
            for token in (self.spell(piece) if n % 2 else split.ids)
        ]

    def text(self, tokens: Sequence[int]) -> str:
        """A head may have more rows than the tokenizer has tokens. Those must not vanish."""
        backend = self.trunk.tokenizer.backend_tokenizer
        runs = groupby(tokens, key=lambda token: backend.id_to_token(token) is None)
        return "".join(
            "\ufffd" * len(list(run))
            if unknown
            else backend.decode(list(run), skip_special_tokens=False)
            for unknown, run in runs
        )


def new_motor(width: int, hidden: int) -> nn.Sequential:
    """From a residual to an addition to each digit's logit. It starts by adding nothing."""
    layers = nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, hidden), nn.GELU()
    return silence(nn.Sequential(*layers, nn.Linear(hidden, len(DIGITS))))


def silence(motor: nn.Sequential) -> nn.Sequential:
    """Zero the last layer: the motor still runs, and adds exactly nothing."""
    for weight in motor[-1].parameters():
        nn.init.zeros_(weight)
    return motor


@dataclass
class System:
    """One arm. The motor is given the residual at a site, and nothing else."""

    base: Base
    motor: nn.Module | None
    batch: int

    def write(self, prompts: Sequence[str], most: Sequence[int]) -> list[Reply]:
        """Continue text of the grammar to its `;`, by at most so many tokens."""
        spelled = [self.base.spell(prompt) for prompt in prompts]
        return self._replies(prompts, spelled, most, self.base.ids[END])

    def talk(self, prompts: Sequence[str], tokens: int) -> list[Reply]:
        """Continue any text by exactly so many tokens."""
        encoded = list(map(self.base.encode, prompts))
        return self._replies(prompts, encoded, [tokens] * len(prompts), None)

    @torch.no_grad()
    def steps(
        self, prompts: Sequence[Sequence[int]]
    ) -> Iterator[tuple[Tensor, list[int], list[int]]]:
        """Decode equally long prompts without end.

        Each step gives the logits [rows, vocabulary], the chosen tokens, and the rows at which the
        motor ran.
        """
        base, device = self.base, self.base.trunk.device
        places = [reduce(self._route, prompt, START) for prompt in prompts]
        fed = torch.tensor(prompts, device=device)
        cache = DynamicCache(config=base.decoder.config)
        while True:
            with sdpa_kernel(KERNELS):
                # By position, because versions of transformers differ on the cache's keyword.
                states = base.decoder(fed, None, None, cache, use_cache=True)
            residuals = states.last_hidden_state[:, -1]  # [rows, width]
            logits = base.head(residuals).float()
            fired = []
            if self.motor is not None and SITE in places:
                fired = [row for row, place in enumerate(places) if place == SITE]
                rows = torch.tensor(fired, device=device)
                logits[rows[:, None], base.digits] += self.motor(residuals[rows].float())
            fed = logits.argmax(dim=1, keepdim=True)
            tokens = fed.flatten().tolist()
            yield logits, tokens, fired
            places = list(map(self._route, places, tokens))

    def _route(self, place: int, token: int) -> int:
        return route(place, self.base.characters.get(token, ""))

    def _replies(
        self, texts: Sequence[str], prompts: list[list[int]], most: Sequence[int], stop: int | None
    ) -> list[Reply]:
        """Only prompts of one length and budget share a batch, so nothing is padded or masked."""
        written: list[list[int]] = [[] for _ in prompts]
        firings = [0] * len(prompts)
        shapes = list(zip(map(len, prompts), most, strict=True))
        order = sorted(range(len(prompts)), key=shapes.__getitem__)
        for (_, budget), group in groupby(order, key=shapes.__getitem__):
            alike = list(group)
            for batch in (alike[at : at + self.batch] for at in range(0, len(alike), self.batch)):
                going, steps = dict(enumerate(batch)), self.steps([prompts[n] for n in batch])
                for _, (_, tokens, fired) in zip(range(budget), steps, strict=False):
                    for row in fired:
                        firings[batch[row]] += 1
                    for row, n in going.items():
                        written[n].append(tokens[row])
                    if not (going := {row: n for row, n in going.items() if tokens[row] != stop}):
                        break
        decoded = map(self.base.text, written)
        return list(map(Reply, texts, map(tuple, written), decoded, firings))


class Features(NamedTuple):
    """What the frozen base gives at each site, and the right digit."""

    residuals: Tensor  # [rows, width]
    logits: Tensor  # [rows, 11]: the ten digits, then the log-sum-exp of every other token
    labels: Tensor  # [rows]


def reply_loss(
    base: Base, steps: Sequence[Transition], rivals: int, rng: torch.Generator
) -> Tensor:
    """Mean cross-entropy of the replies' tokens.

    Under a few layers the head costs most, so with `rivals` a fresh sample of the tokens outside
    the grammar stands for all of them.
    """
    device = base.trunk.device
    rows = [torch.tensor(base.spell(step.prompt + step.reply[:-1])) for step in steps]
    ids = pad_sequence(rows, batch_first=True)  # [steps, longest]
    read = [
        n * ids.shape[1] + at
        for n, step in enumerate(steps)
        for at in range(len(step.line), len(rows[n]))
    ]
    labels = torch.tensor([ALPHABET.index(c) for step in steps for c in step.reply], device=device)

    own = base.spell(ALPHABET)
    outside = torch.ones(len(base.head.weight), dtype=torch.bool)
    outside[own] = False
    others = outside.nonzero().flatten()
    drawn = others[torch.randperm(len(others), generator=rng)[: rivals or None]]
    tokens = torch.cat([torch.tensor(own), drawn]).to(device)
    weights = torch.full((len(tokens),), math.log(len(others) / len(drawn)), device=device)
    weights[: len(own)] = 0
    with modules.autocast(base.dtype):
        states = base.decoder(input_ids=ids.to(device), use_cache=False).last_hidden_state
        residuals = states.flatten(0, 1).index_select(0, torch.tensor(read, device=device))
        logits = linear(residuals, base.head.weight[tokens])  # [reply tokens, tokens]
    return cross_entropy(logits.float() + weights, labels)


@torch.no_grad()
def extract(base: Base, steps: Sequence[Transition], batch: int, progress: Progress) -> Features:
    """A row for each transition, with the right reply forced up to the site."""
    ordered = sorted(steps, key=lambda step: len(step.line))
    kept, scores = [], []
    for start in range(0, len(ordered), batch):
        leads = [base.spell(step.lead) for step in ordered[start : start + batch]]
        states, real = base.trunk.residuals(leads)
        kept.append(states[torch.arange(len(leads), device=states.device), real.sum(dim=1) - 1])
        logits = base.head(kept[-1]).float()  # [rows, vocabulary]
        rest = logits.index_fill(1, base.digits, -math.inf).logsumexp(dim=1, keepdim=True)
        scores.append(torch.cat([logits[:, base.digits], rest], dim=1))
        progress(start + len(leads), len(ordered))
    labels = torch.tensor([int(step.digit) for step in ordered], device=base.trunk.device)
    return Features(torch.cat(kept), torch.cat(scores), labels)


def shuffle_labels(features: Features, seed: int) -> Features:
    """The same rows and the same labels, paired at random."""
    order = torch.randperm(len(features.labels), generator=torch.Generator().manual_seed(seed))
    return features._replace(labels=features.labels[order.to(features.labels.device)])


def steered(motor: nn.Module, features: Features, rows: Tensor) -> Tensor:
    """Logits [rows, 11] with the motor's addition. Their loss is that of the whole vocabulary."""
    return features.logits[rows] + pad(motor(features.residuals[rows].float()), (0, 1))


@contextmanager
def whitened(motor: nn.Sequential, features: Features) -> Iterator[Features]:
    """Features to fit `motor` on. Afterwards it gives the same outputs on the plain ones.

    The residuals at a site are nearly one vector, and a motor learns slowly from their small
    differences. The whitening is folded into its first layer, so it adds no parameter.
    """
    residuals = features.residuals.cpu().float()
    mean = residuals.mean(dim=0)
    centred = residuals - mean
    variances, axes = torch.linalg.eigh((centred.T @ centred / len(centred)).double())
    floor = _DAMPING * variances.mean() + 1e-12
    projection = (axes / (variances + floor).sqrt()).float()  # [width, width]
    device = features.residuals.device
    yield features._replace(residuals=(centred @ projection).to(device))
    weight, bias = motor[0].parameters()
    with torch.no_grad():
        weight.copy_(weight @ projection.T.to(device))
        bias.sub_(weight @ mean.to(device))
