"""What the tests of the three R12 templates all build."""

import pytest
import torch

from runner import Job
from stages.common.settings import read_settings

# For `tiny`: a random model of the stand-in trunk's shape.
FULL_TRUNK = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 27,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "head_dim": 64,
    "initializer_range": 0.02,
    "tie_word_embeddings": True,
}


def on_gpu(test):
    return pytest.mark.gpu(
        pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")(test)
    )


def stages_in(folder):
    """A function that runs a stage in this process, and returns the folder of its output."""
    (code := folder / "code").mkdir()

    def run(name, stage, *inputs, **parameters):
        (folder / name).mkdir()
        stage.function(Job(folder / name, code=code), *inputs, **parameters)
        return folder / name

    return run


def written(write, kind, folder, *, small=False):
    write(folder, None, small=small, fast=False)
    return read_settings(folder / "settings.toml", kind)
