import subprocess
import sys

import msgspec
import pytest

from stages.lm.settings import CommitRecipe, Decoding, Host, Lora


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (Host, {}),
        (Host, {"loader": "os.system"}),
        (Host, {"loader": "LlamaForCausalLM", "dtype": "float16"}),
        (Lora, {"rank": 0}),
        (Lora, {"rnak": 8}),
        (CommitRecipe, {"head_rate": float("nan")}),
        (CommitRecipe, {"seed": -1}),
        (Decoding, {"engine": "auto"}),
        (Decoding, {"max_new_tokens": 0}),
    ],
)
def test_bad_settings_are_refused(kind, fields):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(fields, kind)


def test_settings_import_no_torch():
    code = "import sys, stages.lm.settings; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
