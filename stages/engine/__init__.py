"""Greedy decoding whose tokens do not depend on how the prompts are batched."""

from stages.engine.decode import generate
from stages.engine.support import obstacle, supports

__all__ = ["generate", "obstacle", "supports"]
