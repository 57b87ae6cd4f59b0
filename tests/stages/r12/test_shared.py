import pytest
import torch

from runner import Job
from schemas.errors import Invalid
from stages.lm.model import load_network
from stages.r12 import modules
from stages.r12.certificate import under_ceiling
from stages.r12.settings import Fit, Trunk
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
