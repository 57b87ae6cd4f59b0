"""Data and the plain transformers + peft way of doing things, to compare with."""

import random

import torch

from stages.lm import adapters
from stages.lm.fitting import Presentation
from stages.lm.settings import Lora, Recipe

WORDS = ["the", "answer", "is", "sum", "of", "apples", "17", "half", "draft", "é", "\n"]


def text(rng, most):
    return " ".join(rng.choices(WORDS, k=rng.randint(1, most)))


def presentations(count, most=20):
    rng = random.Random(count)
    return [Presentation(text(rng, most), text(rng, most)) for _ in range(count)]


def recipe(**changes):
    usual = {"updates": 3, "accumulation": 4, "context": 4096, "learning_rate": 1e-2}
    return Recipe(**{**usual, "model_seed": 1, "data_seed": 2, **changes})


def adapt(model):
    """Give `model` an adapter that changes its output and has a gradient in every weight."""
    torch.manual_seed(0)
    model.network = adapters.prepare(model.network, Lora(8, 16, 4))
    for weight in adapters.parameters(model.network):
        torch.nn.init.normal_(weight, std=0.05)
    return model


def accumulate(network, rows):
    """Batch one with accumulation; returns the update's loss."""
    total = 0.0
    for row in rows:
        ids = torch.tensor([row.prompt + row.target], device=network.device)
        labels = torch.tensor([[-100] * len(row.prompt) + row.target], device=network.device)
        loss = network(input_ids=ids, labels=labels).loss / len(rows)
        loss.backward()
        total += loss.item()
    return total


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
