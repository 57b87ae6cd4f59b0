"""For `preload`: imports what is slow to import in a job on a trunk, and starts no thread."""

# ruff: noqa: F401
import torch._dynamo
from transformers import LlamaForCausalLM

from stages.r12 import modules, trunk
