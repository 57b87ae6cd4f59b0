"""What an experiment says about its model, its fits and its decoding. Imports no torch.

msgspec checks the ranges when settings are decoded or converted, not in the constructors.
A protocol's values are no defaults here, so that a key missing from its settings is refused.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from schemas.canonical import Frozen

Count = Annotated[int, Meta(ge=1, le=10_000_000)]
Length = Annotated[int, Meta(ge=2, le=10_000_000)]
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Rate = Annotated[float, Meta(gt=0, le=1)]
Beta = Annotated[float, Meta(ge=0, lt=1)]
Weight = Annotated[float, Meta(ge=0, le=1000)]
# A model class of transformers, such as "LlamaForCausalLM". No other class is tried.
Loader = Annotated[str, Meta(pattern=r"\A[A-Z][A-Za-z0-9_]*\Z")]
Dtype = Literal["bfloat16", "float32"]
# Options of an adapter that change its arithmetic but not its weights' names. Saving drops them.
LORA_VARIANTS = ("use_rslora", "rank_pattern", "alpha_pattern", "alora_invocation_tokens")


class Host(Frozen, frozen=True):
    """How a model folder is loaded and spoken to."""

    loader: Loader
    dtype: Dtype
    # Without a system message some chat templates add their own, which may ask for thinking.
    system: str | None = None
    template_options: dict[str, bool | int | str] = msgspec.field(
        default_factory=lambda: {"enable_thinking": False}
    )


class Lora(Frozen, frozen=True):
    """An adapter on the attention projections of the language model's last `layers` layers."""

    rank: Annotated[int, Meta(ge=1, le=1024)]
    alpha: Count
    layers: Count


class Optimizer(Frozen, frozen=True):
    """AdamW, but for its rate. That rises over `warmup` updates, and then follows `decay`."""

    betas: tuple[Beta, Beta] = (0.9, 0.999)
    weight_decay: Weight = 0.01
    warmup: Annotated[int, Meta(ge=0, le=10_000_000)] = 0
    decay: Literal["cosine", "none"] = "cosine"
    clip: Weight = 1.0  # the most that the gradient's norm may be; 0 sets no limit


class Recipe(Frozen, frozen=True):
    """A fit by AdamW with cosine decay; one update averages `accumulation` presentations."""

    updates: Count
    accumulation: Count
    context: Length
    learning_rate: Rate
    model_seed: Seed
    data_seed: Seed


class CommitRecipe(Frozen, frozen=True):
    """The fit of a commit scorer; one update averages `accumulation` pairs."""

    updates: Count
    accumulation: Count
    context: Length
    head_width: Annotated[int, Meta(ge=1, le=65_536)]
    backbone_rate: Rate
    head_rate: Rate
    tie_weight: Weight
    seed: Seed


class Decoding(Frozen, frozen=True):
    """Greedy decoding. Only the reference engine uses `batch`, and its tokens depend on it."""

    engine: Literal["reference", "fast"]
    batch: Count
    max_new_tokens: Count
    seed: Seed
