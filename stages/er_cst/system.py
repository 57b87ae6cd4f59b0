"""One arm's way from text to an answer: word features, compiler, motor and reader, and the loss.

Words end at white space and lines at line feeds. Motor and reader see categories and nothing else.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, one_hot, rms_norm
from torch.nn.utils.rnn import pad_sequence

from schemas.errors import Error
from stages.er_cst.records import (
    IGNORED,
    LINES,
    MAX_LINES,
    MAX_WORDS,
    MOTOR_TABLE,
    ORDERS,
    PACKET,
    READER_TABLE,
    RULES,
    SLOTS,
    VIEWS,
    Cells,
    Fields,
    Row,
    supervision,
)
from stages.er_cst.settings import Shape
from stages.lm import Progress
from stages.lm.training import train
from stages.r12.modules import autocast, device
from stages.r12.settings import Fit
from stages.r12.trunk import LoadedTrunk

_BATCH = 64  # texts in one pass of the trunk
_WORD = re.compile(r"\S+")


class Words(NamedTuple):
    """One text, or with a first dimension of rows, a batch. Padding is on line -1."""

    residuals: torch.Tensor  # [words, width] after the trunk's last layer
    embeddings: torch.Tensor  # [words, width] before its first, so equal for equal words
    line: torch.Tensor  # [words]
    place: torch.Tensor  # [words] within the line


@torch.no_grad()
def read_words(trunk: LoadedTrunk, rows: Sequence[Row], progress: Progress) -> dict[str, Words]:
    """By text. Each distinct one passes through the trunk once, alone in its sequence.

    The features stay on the trunk's device for every epoch.
    """
    distinct = [*dict.fromkeys([row.program for row in rows] + [row.query for row in rows])]
    found: dict[str, Words] = {}
    for start in range(0, len(distinct), _BATCH):
        batch = distinct[start : start + _BATCH]
        found.update(zip(batch, _read_batch(trunk, batch), strict=True))
        progress(len(found), len(distinct))
    return found


def _read_batch(trunk: LoadedTrunk, texts: Sequence[str]) -> list[Words]:
    def padded(rows: Iterable[Sequence[object]]) -> torch.Tensor:
        return pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(trunk.device)

    encoded = trunk.encode(texts)
    ids, layouts = [each.ids for each in encoded], list(map(_layout, texts))
    residuals, _ = trunk.residuals(ids)  # [rows, tokens, width]
    embeddings = trunk.network.get_input_embeddings()(padded(ids))
    first, last = padded(each.offsets for each in encoded)[:, None].unbind(-1)  # [rows, 1, tokens]
    start, end, line, place = padded(layouts).unbind(-1)  # [rows, words]
    inside = ((first < end[..., None]) & (last > start[..., None])).to(residuals.dtype)
    residuals, embeddings = (
        rms_norm((inside @ each).float(), (trunk.width,)).to(each.dtype)
        for each in (residuals, embeddings)
    )
    return [
        Words(*(each[row, : len(layout)] for each in (residuals, embeddings, line, place)))
        for row, layout in enumerate(layouts)
    ]


def _layout(text: str) -> list[tuple[int, int, int, int]]:
    """For each word: its first character, its end, its line, and its place in that line."""
    found, offset = [], 0
    for number, line in enumerate(text.split("\n")):
        for place, word in enumerate(_WORD.finditer(line)):
            found.append((offset + word.start(), offset + word.end(), number, place))
        offset += len(line) + 1
    return found


def stack(texts: Sequence[Words]) -> Words:
    parts = zip(*texts, strict=True)
    return Words(
        *(
            pad_sequence(list(part), batch_first=True, padding_value=-(name == "line"))
            for name, part in zip(Words._fields, parts, strict=True)
        )
    )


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
    """A transformer over words that points at lines and words, and emits the packet.

    Two of every three blocks attend within a line. The third attends across the text, with a bias
    toward words whose embeddings are alike; through it, equality of symbols can be seen. What an
    equality means is learned from the labels alone.
    """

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


class Cell(nn.Module):
    """A learned function of a state and one more category."""

    def __init__(self, choices: int, hidden: int, results: int) -> None:
        super().__init__()
        self.choices = choices
        self.hidden = nn.Linear(len(ORDERS) + choices, hidden)
        self.result = nn.Linear(hidden, results)

    def forward(self, state: Tensor, choice: Tensor) -> Tensor:
        """Two [rows] of integers to logits [rows, results]."""
        given = torch.cat([one_hot(state, len(ORDERS)), one_hot(choice, self.choices)], -1)
        logits: Tensor = self.result(self.hidden(given.float()).relu())
        return logits

    def domain(self) -> tuple[Tensor, ...]:
        """Every input, states first."""
        sides = (
            torch.arange(n, device=self.hidden.bias.device) for n in (len(ORDERS), self.choices)
        )
        return torch.cartesian_prod(*sides).unbind(-1)

    def table(self) -> Cells:
        found = self(*self.domain()).argmax(-1).view(len(ORDERS), self.choices)
        return tuple(map(tuple, found.tolist()))


class Machine(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.motor = Cell(len(ORDERS), 128, len(ORDERS))
        self.reader = Cell(3, 64, 3)

    def learn(self, motor: Fit, reader: Fit) -> None:
        """Fit both on their whole tables. Raises Error unless every cell comes out exact."""
        _learn("motor", self.motor, MOTOR_TABLE, motor)
        _learn("reader", self.reader, READER_TABLE, reader)

    def forward(self, packet: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The fields of the packet, each [rows, slots] of integers, to state and answer."""
        cards = packet["cards"].gather(1, packet["events"])  # [rows, SLOTS]
        state = packet["initial"][:, 0]
        halted = torch.zeros_like(state, dtype=torch.bool)
        for slot in range(SLOTS):
            halted = halted | packet["halts"][:, slot].bool()
            state = torch.where(halted, state, self.motor(state, cards[:, slot]).argmax(-1))
        answer = self.reader(state, packet["position"][:, 0]).argmax(-1)
        return {"state": state[:, None], "answer": answer[:, None]}


def _learn(name: str, cell: Cell, table: Cells, how: Fit) -> None:
    inputs = cell.domain()
    wanted = torch.tensor(table, device=inputs[0].device).flatten()
    groups = [(list(cell.parameters()), how.learning_rate)]
    train(groups, range(how.updates), lambda _: [cross_entropy(cell(*inputs), wanted)], None, how)
    if cell.table() != table:
        raise Error(
            f"the {name}'s table is not exact after {how.updates} updates, so no compiler is "
            f"fitted; raise fit.{name}.updates or correct its learning_rate"
        )


class System(nn.Module):
    def __init__(self, trunk_width: int, shape: Shape) -> None:
        super().__init__()
        self.compiler = Compiler(trunk_width, shape)
        self.machine = Machine()

    def parts(self) -> dict[str, nn.Module]:
        return {"compiler": self.compiler, **dict(self.machine.named_children())}

    def logits(self, rows: Sequence[Row], texts: Mapping[str, Words], dtype: str) -> Logits:
        programs, queries = [texts[r.program] for r in rows], [texts[r.query] for r in rows]
        with autocast(dtype):
            return dict(self.compiler(stack(programs), stack(queries)))

    @torch.no_grad()
    def predict(self, rows: Sequence[Row], texts: Mapping[str, Words], dtype: str) -> list[Fields]:
        chosen = {name: x.argmax(-1) for name, x in self.logits(rows, texts, dtype).items()}
        # The source is deleted here: only the packet's integers go on.
        chosen |= self.machine({name: chosen[name] for name in PACKET})
        columns = (column.tolist() for column in chosen.values())
        return [dict(zip(chosen, row, strict=True)) for row in zip(*columns, strict=True)]


def loss(logits: Logits, rows: Sequence[Row], consistency: float) -> Tensor:
    """Summed over fields: the cross-entropy, and in the packet the disagreement among views.

    `rows` are whole families, each with its views together.
    """
    told, terms = list(map(supervision, rows)), []
    for name, scores in logits.items():
        wanted = torch.tensor([fields[name] for fields in told]).to(device(), non_blocking=True)
        logs, counted = scores.log_softmax(-1), wanted != IGNORED  # [rows, slots]
        chosen = wanted[..., None] == torch.arange(logs.shape[-1], device=logs.device)
        each = -(logs * chosen).sum(-1)
        if name in PACKET:
            each = each + consistency * disagreement(logs)
        terms.append((each * counted).sum() / counted.sum())
    return torch.stack(terms).sum()


def disagreement(logs: Tensor) -> Tensor:
    """Each view's divergence from its family's mean, [rows, slots]: Jensen-Shannon on average."""
    views = logs.reshape(-1, VIEWS, *logs.shape[1:])  # [families, VIEWS, slots, categories]
    mean = views.logsumexp(1, keepdim=True) - math.log(VIEWS)
    return (views.exp() * (views - mean)).sum(-1).flatten(0, 1)
