"""Writes a snapshot with random weights and a tokenizer of the same vocabulary.

    python benchmarks/random_model.py FOLDER SHAPE

The model never ends an answer, so every generation runs to its limit.
"""

import sys
from itertools import count, islice, product
from pathlib import Path
from string import ascii_lowercase
from typing import Any

_FIELDS = (
    *("vocab_size", "num_hidden_layers", "hidden_size", "intermediate_size"),
    *("num_attention_heads", "num_key_value_heads", "head_dim"),
)
SHAPES = {
    "ministral-8b": (131_072, 34, 4096, 14_336, 32, 8, 128),
    "ministral-small": (131_072, 6, 1024, 3584, 8, 2, 128),
    "ministral-tiny": (1024, 5, 64, 96, 4, 2, 16),
    "olmo-7b": (100_352, 32, 4096, 11_008, 32, 32, 128),
    "olmo-tiny": (1024, 5, 64, 96, 4, 4, 16),
    "smollm-135m": (49_152, 30, 576, 1536, 9, 3, 64),
}
_SPECIAL = ["<pad>", "<s>", "</s>", "[IMG]"]
_TEMPLATE = (
    "<s>{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


def words(shape: str) -> list[str]:
    """After a space, each of these is one token."""
    every = ("".join(word) for n in count(1) for word in product(ascii_lowercase, repeat=n))
    return list(islice(every, SHAPES[shape][0] - len(_SPECIAL) - 256))


def tokenizer(shape: str) -> Any:
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    merges = [(f"Ġ{word[:-1]}", word[-1]) for word in words(shape)]  # Ġ spells a space
    tokens = [*_SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    backend = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(_SPECIAL)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="</s>", chat_template=_TEMPLATE
    )


def network(shape: str) -> Any:
    import torch
    import transformers

    sizes = dict(zip(_FIELDS, SHAPES[shape], strict=True))
    sizes |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    family, size = shape.split("-")
    maker = transformers.AutoModelForCausalLM
    if family == "olmo":
        config = transformers.Olmo2Config(**sizes, max_position_embeddings=4096)
    elif family == "smollm":
        config = transformers.LlamaConfig(
            **sizes, max_position_embeddings=8192, tie_word_embeddings=True
        )
    else:
        maker = transformers.AutoModelForImageTextToText
        config = transformers.Mistral3Config(
            text_config=transformers.Ministral3Config(**sizes),
            vision_config=transformers.PixtralVisionConfig(
                num_hidden_layers=24 if size == "8b" else 1
            ),
            image_token_index=3,
            tie_word_embeddings=False,
        )
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        made = maker.from_config(config, dtype=torch.bfloat16)
    # A logit of zero is never the largest, whatever a fit teaches about ending an answer.
    made.get_output_embeddings().weight.data[: len(_SPECIAL)] = 0
    return made


def write(folder: Path, shape: str) -> None:
    network(shape).save_pretrained(folder, max_shard_size="5GB")
    tokenizer(shape).save_pretrained(folder)


if __name__ == "__main__":
    write(Path(sys.argv[1]), sys.argv[2])
