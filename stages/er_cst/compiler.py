"""The compiler: a transformer over words that points at lines and words, and emits the packet.

Two of every three blocks attend within a line. The third attends across the text, with a bias
toward words whose embeddings are alike; through it, equality of symbols can be seen. What an
equality means is learned from the labels alone.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from stages.er_cst.features import Words
from stages.er_cst.settings import Shape
from stages.er_cst.task import LINES, MAX_LINES, MAX_WORDS, ORDERS, RULES

Logits = dict[str, Tensor]  # by field: [rows, slots, categories] in float32

_NEVER = -1e4  # finite, so that a row of padding gives no NaN
_SHARPNESS = 24.0  # bias for each unit of cosine below one
_ALONE = -4.0  # a word's bias toward itself: below that of its equals, above that of other words


class Block(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, self.heads = shape.width, shape.heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, states: Tensor, bias: Tensor) -> Tensor:
        """`states` is [rows, words, width] and `bias` [rows, words, words]."""
        parts = self.project(states).unflatten(-1, (3, self.heads, -1))
        query, key, value = parts.permute(2, 0, 3, 1, 4)  # [rows, heads, words, head width]
        weights = ((query * key.shape[-1] ** -0.5) @ key.mT + bias[:, None]).softmax(-1)
        mixed: Tensor = states + self.mix((weights @ value).transpose(1, 2).flatten(2))
        return mixed.add(self.feed(mixed))


class Compiler(nn.Module):
    def __init__(self, trunk_width: int, shape: Shape) -> None:
        super().__init__()
        width = shape.width
        self.context = nn.Linear(trunk_width, width)
        self.spelling = nn.Linear(trunk_width, width)
        self.place = nn.Embedding(MAX_WORDS, width)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.layers))
        self.word_norm, self.line_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.find_lines = nn.Linear(width, LINES)
        self.find_roles, self.find_place = nn.Linear(width, 6), nn.Linear(width, 1)
        self.initial, self.card = nn.Linear(width, len(ORDERS)), nn.Linear(width, len(ORDERS))
        self.event, self.halt = nn.Linear(width, RULES), nn.Linear(width, 2)
        self.position = nn.Linear(width, 3)

    def forward(self, program: Words, query: Words) -> Logits:
        """The program and the late query are compiled apart: neither can bear on the other."""
        return {
            name: x.float() for name, x in (self._program(program) | self._query(query)).items()
        }

    def _program(self, text: Words) -> Logits:
        words = self._encode(text)
        numbers = torch.arange(MAX_LINES, device=words.device)
        member = text.line[:, None] == numbers[:, None]  # [rows, lines, words]
        lines = self.line_norm(member.to(words.dtype) @ words)
        found = _pointers(self.find_lines(lines), member.any(-1))
        slots = found.softmax(-1) @ lines  # [rows, LINES, width]
        declaration, rules, events = slots.tensor_split([1, 1 + RULES], dim=1)
        binding, initial = _pointers(self.find_roles(words), text.line >= 0).chunk(2, dim=1)
        return {
            "initial": self.initial(declaration),
            "cards": self.card(rules),
            "events": self.event(events),
            "halts": self.halt(events),
            "line_pointers": found,
            "binding_pointers": binding,
            "initial_pointers": initial,
        }

    def _query(self, text: Words) -> Logits:
        words = self._encode(text)
        found = _pointers(self.find_place(words), text.line >= 0)
        return {"position": self.position(found.softmax(-1) @ words), "query_pointer": found}

    def _encode(self, text: Words) -> Tensor:
        """[rows, words, width]"""
        spelling = self.spelling(text.embeddings)
        states = self.context(text.residuals) + spelling + self.place(text.place)
        within = torch.where(text.line[:, :, None] == text.line[:, None], 0.0, _NEVER)
        unit = normalize(spelling.float(), dim=-1)
        itself = torch.eye(unit.shape[1], dtype=torch.bool, device=unit.device)
        alike = (_SHARPNESS * ((unit @ unit.mT).float() - 1)).masked_fill(itself, _ALONE)
        across = alike.masked_fill(text.line[:, None] < 0, _NEVER)
        for number, block in enumerate(self.blocks):
            states = block(states, across if number % 3 == 1 else within)
        words: Tensor = self.word_norm(states)
        return words


def _pointers(scores: Tensor, real: Tensor) -> Tensor:
    """[rows, places, pointers] to [rows, pointers, places], with padding out of reach."""
    return scores.float().mT.masked_fill(~real[:, None], _NEVER)
