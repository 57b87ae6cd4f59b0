"""The frozen trunk: text in, residuals out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import sdpa_kernel
from torch.nn.utils.rnn import pad_sequence

from schemas.errors import Invalid
from stages.lm.model import load_network, load_tokenizer
from stages.lm.packing import KERNELS
from stages.r12 import modules
from stages.r12.settings import Trunk


@dataclass
class LoadedTrunk:
    network: Any  # the transformers model, with its head
    tokenizer: Any

    @property
    def width(self) -> int:
        return int(self.network.config.get_text_config().hidden_size)

    @property
    def context(self) -> int:
        return int(self.network.config.get_text_config().max_position_embeddings)

    @property
    def device(self) -> torch.device:
        return torch.device(self.network.device)

    def encode(self, texts: Sequence[str]) -> list[Any]:
        """For each text, its `ids` and their character `offsets`. No token is special or added."""
        backend = self.tokenizer.backend_tokenizer
        backend.encode_special_tokens = True
        return list(backend.encode_batch(list(texts), add_special_tokens=False))

    @torch.no_grad()
    def residuals(self, rows: Sequence[Sequence[int]]) -> tuple[torch.Tensor, torch.Tensor]:
        """Normed final residuals [rows, longest, width], and which are real [rows, longest].

        Padding follows each row, where causal attention keeps it from mattering.
        """
        ids = pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
        real = torch.arange(ids.shape[1]) < torch.tensor([len(row) for row in rows])[:, None]
        with sdpa_kernel(KERNELS):
            states = self.network.get_decoder()(input_ids=ids.to(self.device), use_cache=False)
        return states.last_hidden_state, real.to(self.device)


def load_trunk(folder: Path, trunk: Trunk) -> LoadedTrunk:
    """On the GPU if the job sees one. Raises Invalid if the model has too few layers."""
    modules.device()  # refuses a GPU that torch cannot use
    tokenizer, network = load_tokenizer(folder), load_network(folder, trunk.host)
    decoder = network.get_decoder()
    if trunk.layers > len(decoder.layers):
        raise Invalid(
            f"trunk.layers is {trunk.layers}, but the model has {len(decoder.layers)}; lower it"
        )
    del decoder.layers[trunk.layers :]
    decoder.config.num_hidden_layers = trunk.layers
    if kinds := getattr(decoder.config, "layer_types", None):
        decoder.config.layer_types = kinds[: trunk.layers]
    return LoadedTrunk(network, tokenizer)
