"""The base, the motor, and greedy decoding with the motor routed in. No arithmetic happens here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.attention import sdpa_kernel
from transformers import DynamicCache

from schemas.errors import Invalid
from stages.digit_motor.grammar import ALPHABET, DIGITS, END, SITE, START, route
from stages.digit_motor.records import WEIGHTS, Reply
from stages.lm.packing import KERNELS
from stages.r12 import modules
from stages.r12.settings import Trunk
from stages.r12.trunk import load_trunk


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
        """Continue any text, as the tokenizer splits it, by exactly so many tokens."""
        encoded = [each.ids for each in self.base.trunk.encode(prompts)]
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
