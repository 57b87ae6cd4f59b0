"""Greedy decoding whose tokens do not depend on how the prompts are batched."""

from stages.engine.decode import Tokens, check_prompts, generate
from stages.engine.support import obstacle, supports

__all__ = ["Tokens", "check_prompts", "generate", "obstacle", "supports"]
