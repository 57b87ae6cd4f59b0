"""The slot network. With an initial packet it is the compiler; without, the WORLD reader."""

import torch
from torch import Tensor, nn

from stages.terminal_state.fields import Fields
from stages.terminal_state.packet import Shape
from stages.terminal_state.settings import Geometry

_WINDOW = 5  # tokens, about one sentence


class SlotNetwork(nn.Module):
    """N slot vectors and one for the whole packet attend to each other and to a text."""

    def __init__(self, shape: Shape, geometry: Geometry, trunk_width: int, *, edits: bool) -> None:
        super().__init__()
        self.shape, width = shape, geometry.width
        self.project = nn.Sequential(nn.LayerNorm(trunk_width), nn.Linear(trunk_width, width))
        self.window = nn.Conv1d(width, width, _WINDOW)
        self.text_norm = nn.LayerNorm(width)
        self.identities = nn.Parameter(torch.randn(shape.slots + 1, width))
        if edits:
            facts = 2 + shape.types + shape.values + 2 * shape.relations * shape.slots
            self.slot_in, self.whole_in = nn.Linear(facts, width), nn.Linear(3, width)
            # The inputs are one-hot, so these are embeddings, and as loud as the identities.
            for layer in self.slot_in, self.whole_in:
                nn.init.normal_(layer.weight, std=0.5)
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(
                width, geometry.heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(geometry.layers)
        )
        self.norm = nn.LayerNorm(width)
        self.slot_out = nn.Linear(width, 2 + shape.types + shape.values)
        self.whole_out = nn.Linear(width, 3)
        self.ends = nn.Linear(width, 2 * shape.relations * geometry.rank)

    def forward(self, residuals: Tensor, real: Tensor, initial: Fields | None = None) -> Fields:
        """Logits, from residuals [B, tokens, trunk width] and which are real [B, tokens]."""
        text = self._text(residuals)
        state = self.identities.expand(len(text), -1, -1)  # [B, N + 1, width]
        if initial is not None:
            state = state + self._embed(initial)
        for layer in self.layers:
            state = layer(state, text, memory_key_padding_mask=~real)
        return {name: z.float() for name, z in self._heads(self.norm(state)).items()}

    def _text(self, residuals: Tensor) -> Tensor:
        text = self.project(residuals.float())  # [B, tokens, width]
        # The window looks back only, so the padding after a text changes nothing in it.
        before = nn.functional.pad(text.mT, (_WINDOW - 1, 0))
        text = text + nn.functional.gelu(self.window(before).mT)
        places, steps = (torch.arange(n, device=text.device) for n in text.shape[1:])
        angles = places[:, None] * 1000.0 ** (-steps[::2] / len(steps))  # [tokens, width / 2]
        normed: Tensor = self.text_norm(text + torch.cat([angles.sin(), angles.cos()], -1) / 4)
        return normed

    def _embed(self, packet: Fields) -> Tensor:
        facts = [packet["active"][..., None], packet["root"][:, :-1, None]]
        facts += [packet["type"], packet["value"]]
        facts += [x.transpose(1, 2).flatten(2) for x in (packet["edge"], packet["edge"].mT)]
        whole = torch.stack([packet["root"][:, -1], packet["committed"], packet["halted"]], -1)
        return torch.cat([self.slot_in(torch.cat(facts, -1)), self.whole_in(whole)[:, None]], 1)

    def _heads(self, state: Tensor) -> Fields:
        slots, shape = state[:, :-1], self.shape
        active, root, type_, value = self.slot_out(slots).split(
            [1, 1, shape.types, shape.values], -1
        )
        no_root, committed, halted = self.whole_out(state[:, -1]).unbind(-1)
        ends = self.ends(slots).unflatten(-1, (2, shape.relations, -1))
        start, end = ends.permute(2, 0, 3, 1, 4)  # each [B, R, N, rank]
        return {
            "active": active[..., 0],
            "root": torch.cat([root[..., 0], no_root[:, None]], -1),
            "type": type_,
            "value": value,
            "edge": start @ end.mT / start.shape[-1] ** 0.5,
            "committed": committed,
            "halted": halted,
        }
