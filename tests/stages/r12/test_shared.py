import pytest
import torch

from runner import Job
from schemas.canonical import Frozen
from schemas.errors import Invalid, Refused
from stages.common.inputs import Compute
from stages.lm.model import load_network
from stages.r12 import modules
from stages.r12.board import read_pinned
from stages.r12.certificate import under_ceiling
from stages.r12.settings import Fit, Jobs, Trunk
from stages.r12.trunk import load_trunk
from tests.stages import tiny


@pytest.fixture(scope="module", params=tiny.KINDS)
def model(request, tmp_path_factory):
    return tiny.LOADERS[request.param], tiny.write(request.param, tmp_path_factory.mktemp("model"))


def test_a_trunk_is_the_first_layers_and_padding_changes_nothing(model):
    loader, folder = model
    settings = Trunk(loader, "float32", 2)
    trunk, whole = load_trunk(folder, settings), load_network(folder, settings.host)
    short, long = (each.ids for each in trunk.encode(["a </s>", "How many apples are left?"]))
    assert tiny.EOS not in short
    states, real = trunk.residuals([short, long])
    decoder = whole.get_decoder()
    inner = decoder(input_ids=torch.tensor([short]), output_hidden_states=True).hidden_states[2]
    torch.testing.assert_close(states[0, real[0]], decoder.norm(inner)[0], atol=1e-4, rtol=1e-4)
    dropped = modules.count(decoder.layers[2:])
    assert modules.count(trunk.network) == modules.count(whole) - dropped
    with pytest.raises(Invalid, match="the model has 6"):
        load_trunk(folder, Trunk(loader, "float32", 7))


def test_a_digest_follows_the_weights_through_a_fit_and_a_file(tmp_path):
    def build():
        return torch.nn.Linear(2, 1)

    one, same, other = (modules.seeded(build, seed) for seed in (1, 1, 2))
    assert modules.digest(one) == modules.digest(same) != modules.digest(other)
    how = Fit(updates=3, learning_rate=0.1)
    rows = torch.ones(3, 2, device=modules.device())
    losses = modules.fit(Job(tmp_path), "Loss", one, rows, lambda row: [one(row).sum()], how)
    assert losses == sorted(losses, reverse=True)
    assert modules.digest(one) != modules.digest(same)
    modules.save(one, tmp_path / "weights")
    assert modules.digest(modules.restore(other, tmp_path / "weights")) == modules.digest(one)


def test_the_ceiling_is_strict():
    assert under_ceiling({"a": 4, "b": 5}, 10, "").passed
    assert not under_ceiling({"a": 5, "b": 5}, 10, "").passed


def test_a_trunk_is_not_loaded_beside_a_gpu_that_torch_cannot_use(model, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(Refused, match="cannot use"):
        load_trunk(model[1], Trunk(model[0], "float32", 1))


def test_the_jobs_of_the_freeze_ask_for_no_gpu():
    with pytest.raises(ValueError, match="remove its gpus"):
        Jobs(Compute(gpus=1), Compute(), Compute())


class Row(Frozen, frozen=True):
    label: str
    size: int


def test_pinned_rows_are_typed_and_keep_their_lines(tmp_path):
    (path := tmp_path / "board").write_bytes(b'\xef\xbb\xbf\r\n{"label": 7, "size": "2"}\r\n')
    assert [*read_pinned(path, Row, mebibytes=1, labels=("label",))] == [(2, Row("7", 2))]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('\n{"label": "a"}', "line 2: .*missing required field `size`"),
        ('{"label": "a", "size": 1, "sise": 1}', "line 1: .*unknown field `sise`"),
        ('{"label": "\\ud83d", "size": 1}', "line 1: .*surrogate"),
        ('{"\\ud83d": "a", "size": 1}', "line 1: "),
        (" " * (1 << 20) + "\n", "at most 1 MiB"),
        (None, "is no file"),
    ],
    ids=range(6),
)
def test_a_faulty_pinned_file_is_refused_in_words(tmp_path, text, said):
    path = tmp_path / "board"
    path.write_text(text) if text else path.mkdir()
    with pytest.raises(Invalid, match=rf"^board\.pinned.*{said}"):
        list(read_pinned(path, Row, mebibytes=1, labels=()))
