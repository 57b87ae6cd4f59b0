import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

from schemas.errors import Invalid
from stages.lm import adapters
from stages.lm.model import load
from tests.stages import tiny
from tests.stages.lm import plain


@pytest.fixture
def copy(folder, tmp_path):
    return lambda kind: shutil.copytree(folder(kind), tmp_path / kind)


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def output(model):
    with torch.no_grad():
        return model.network(torch.arange(6, 30, device=model.network.device)[None]).logits.cpu()


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_a_read_only_folder_of_links_loads_the_saved_weights(kind, folder, tmp_path, device):
    for path in folder(kind).iterdir():
        (tmp_path / path.name).symlink_to(path)
    tmp_path.chmod(0o555)
    model = load(tmp_path, tiny.host(kind))
    assert type(model.network).__name__ == tiny.LOADERS[kind]
    assert model.network.device.type == device
    assert model.stop == {tiny.EOS, tiny.END}
    expected = tiny.build(kind)(torch.arange(6, 30)[None]).logits
    torch.testing.assert_close(output(model), expected, atol=1e-3, rtol=0)
    assert plain.files(tmp_path) == plain.files(folder(kind))


@pytest.mark.parametrize(
    "loader", ["AutoModelForCausalLM", "Ministral3ForCausalLM", "Mistral3Model", "Nothing"]
)
def test_no_other_class_is_tried(loaded, loader):
    with pytest.raises(Invalid, match=f"loader {loader}"):
        loaded("mistral3", loader=loader)


def test_a_stored_head_survives_the_wrappers_default_of_tying(copy, loaded):
    folder = copy("mistral3")
    config = json.loads((folder / "config.json").read_text())
    del config["tie_word_embeddings"]
    (folder / "config.json").write_text(json.dumps(config))
    assert torch.equal(output(load(folder, tiny.host("mistral3"))), output(loaded("mistral3")))


@pytest.mark.parametrize(
    ("fault", "changes"),
    [
        ("missing", {"num_hidden_layers": 7}),
        ("unexpected", {"num_hidden_layers": 5}),
        ("mismatched", {"intermediate_size": 32}),
    ],
)
def test_weights_that_do_not_match_are_refused(copy, fault, changes):
    edit_config(folder := copy("llama"), **changes)
    with pytest.raises(Invalid, match=f"{fault} weights"):
        load(folder, tiny.host("llama"))


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 100)])
def test_a_missing_or_cut_file_is_refused(copy, name, damage):
    damage((folder := copy("llama")) / name)
    with pytest.raises(Invalid, match="model folder"):
        load(folder, tiny.host("llama"))


def test_pickled_weights_are_not_read(copy):
    folder = copy("llama")
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(Invalid, match="safetensors"):
        load(folder, tiny.host("llama"))


def test_code_in_the_folder_is_not_run(copy, loaded):
    folder = copy("llama")
    (folder / "own.py").write_text("raise SystemExit('ran')")
    edit_config(folder, auto_map={"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"})
    assert torch.equal(output(load(folder, tiny.host("llama"))), output(loaded("llama")))


def test_adapters_come_and_go_without_a_trace(loaded, tmp_path):
    model = loaded("mistral3")
    bare, adapted = output(model), output(plain.adapt(model))
    assert not torch.equal(bare, adapted)
    adapters.save(model.network, tmp_path)
    for adapter, expected in [(None, bare), (tmp_path, adapted), (tmp_path, adapted), (None, bare)]:
        model.use(adapter)
        assert torch.equal(output(model), expected)


@pytest.mark.filterwarnings("ignore:Found missing adapter keys")
def test_an_incomplete_or_foreign_adapter_is_refused(loaded, tmp_path):
    adapters.save(plain.adapt(loaded("llama")).network, tmp_path)
    with pytest.raises(Invalid, match="adapter"):
        loaded("mistral3", tmp_path)
    weights = load_file(tmp_path / adapters.WEIGHTS)
    weights.popitem()
    save_file(weights, tmp_path / adapters.WEIGHTS)
    with pytest.raises(Invalid, match="disagree"):
        loaded("llama", tmp_path)
    (tmp_path / adapters.WEIGHTS).unlink()
    with pytest.raises(Invalid, match="cannot be loaded"):
        loaded("llama", tmp_path)


@pytest.mark.parametrize("option", ["use_rslora", "use_dora"])
def test_variants_of_lora_are_refused(loaded, tmp_path, option):
    config = LoraConfig(target_modules=["q_proj"], **{option: True})
    get_peft_model(tiny.build("llama"), config).save_pretrained(tmp_path)
    with pytest.raises(Invalid, match="the adapter"):
        loaded("llama", tmp_path)


def test_warming_leaves_a_process_fit_to_fork():
    # If the parent has started OpenMP's threads, the child waits for them until its alarm.
    code = """if True:
        import os, signal, threading, torch
        import stages.lm.warm
        print(threading.active_count(), torch.cuda.is_initialized(), flush=True)
        if not os.fork():
            signal.alarm(60)
            torch.ones(1_000_000).exp()
            os._exit(0)
        print(os.wait()[1])
    """
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    found = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert found.split() == ["1", "False", "0"]
