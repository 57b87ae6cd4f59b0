import subprocess
import sys

import msgspec
import pytest

from stages.lm.settings import CommitRecipe, Decoding, Host, Lora

GOOD = {
    Host: Host("LlamaForCausalLM", "float32"),
    Lora: Lora(8, 16, 4),
    CommitRecipe: CommitRecipe(1, 1, 64, 8, 1e-3, 1e-3, 0.25, 0),
    Decoding: Decoding("fast", 2, 8, 0),
}


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        (Host, "loader", "os.system"),
        (Host, "dtype", "float16"),
        (Lora, "rank", 0),
        (Lora, "rnak", 8),
        (CommitRecipe, "head_rate", float("nan")),
        (CommitRecipe, "seed", -1),
        (Decoding, "engine", "auto"),
        (Decoding, "max_new_tokens", 0),
    ],
)
def test_bad_settings_are_refused(kind, key, value):
    with pytest.raises(msgspec.ValidationError, match=key):
        msgspec.convert(msgspec.to_builtins(GOOD[kind]) | {key: value}, kind)


def test_settings_import_no_torch():
    code = "import sys, stages.lm.settings; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
