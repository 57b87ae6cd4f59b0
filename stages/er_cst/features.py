"""What the compiler sees of a text: the frozen trunk's features for each word, and the layout.

Words end at white space and lines at line feeds. Nothing here knows the task.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch.nn.functional import rms_norm
from torch.nn.utils.rnn import pad_sequence

from stages.er_cst.task import Row
from stages.lm import Progress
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
def read(trunk: LoadedTrunk, rows: Sequence[Row], progress: Progress) -> dict[str, Words]:
    """By text. Each distinct one passes through the trunk once, alone in its sequence.

    The features stay on the trunk's device for every epoch.
    """
    distinct = [*dict.fromkeys([row.program for row in rows] + [row.query for row in rows])]
    found: dict[str, Words] = {}
    for start in range(0, len(distinct), _BATCH):
        batch = distinct[start : start + _BATCH]
        found.update(zip(batch, _read(trunk, batch), strict=True))
        progress(len(found), len(distinct))
    return found


def _read(trunk: LoadedTrunk, texts: Sequence[str]) -> list[Words]:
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
