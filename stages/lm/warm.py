"""Importing this module imports everything slow that loading, fitting and decoding need.

It starts no thread and leaves CUDA alone, so a process may import it once and then fork.
"""

# ruff: noqa: F401
import torch._dynamo
import torch._inductor.config
from transformers import (
    LlamaForCausalLM,
    Ministral3ForCausalLM,
    Mistral3ForConditionalGeneration,
    Olmo2ForCausalLM,
    PixtralVisionModel,
    Qwen3ForCausalLM,
)

from stages.lm import decoding, fitting, scorer
