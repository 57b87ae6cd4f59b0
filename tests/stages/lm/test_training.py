import random
from itertools import islice

import pytest
import torch

from schemas.errors import Error
from stages.lm.settings import Optimizer
from stages.lm.training import shuffled, train


def test_any_module_is_fitted_like_adamw_with_cosine_decay_and_clipping():
    def fresh():
        torch.manual_seed(0)
        return torch.nn.Linear(3, 2), list(torch.randn(6, 4, 3) * torch.rand(6, 1, 1))

    expected, updates = fresh()
    groups = [{"params": [expected.weight], "lr": 0.1}, {"params": [expected.bias], "lr": 0.3}]
    optimizer = torch.optim.AdamW(groups)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(updates))
    losses, norms = [], []
    for update in updates:
        optimizer.zero_grad()
        loss = expected(update).square().sum() / 3
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(expected.parameters(), 1.0).item())
        optimizer.step()
        schedule.step()
    assert min(norms) < 1 < max(norms)

    module, updates = fresh()
    curve = train(
        [([module.weight], 0.1), ([module.bias], 0.3)],
        updates,
        lambda update: (module(row).square().sum() / 3 for row in update),
    )
    torch.testing.assert_close(module.state_dict(), expected.state_dict())
    assert curve.losses == pytest.approx(losses, rel=1e-4)
    assert curve.gradient_norms == pytest.approx(norms, rel=1e-4)
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize(
    ("decay", "rates"), [("none", [0.5, 1, 1, 1, 1]), ("cosine", [0.5, 1, 1, 0.75, 0.25])]
)
def test_warmup_decay_betas_and_no_clipping(decay, rates):
    pulls = [30.0, -2.0, 7.0, 100.0, -50.0]
    expected, weight = (torch.nn.Parameter(torch.ones(())) for _ in range(2))
    optimizer = torch.optim.AdamW([expected], betas=(0.5, 0.6), weight_decay=0.2)
    for pull, rate in zip(pulls, rates, strict=True):
        optimizer.param_groups[0]["lr"], expected.grad = 0.1 * rate, torch.tensor(pull)
        optimizer.step()
    how = Optimizer(betas=(0.5, 0.6), weight_decay=0.2, warmup=2, decay=decay, clip=0)
    train([([weight], 0.1)], pulls, lambda pull: [weight * pull], how=how)
    torch.testing.assert_close(weight, expected)


def test_a_diverged_fit_is_an_error():
    weight = torch.nn.Parameter(torch.ones(()))
    with pytest.raises(Error, match="diverged at update 2"):
        train([([weight], 0.1)], [1.0, float("inf")], lambda factor: [weight * factor])


def test_each_epoch_has_every_item_once_in_a_new_order():
    stream = shuffled(range(20), random.Random(0))
    first, second = list(islice(stream, 20)), list(islice(stream, 20))
    assert sorted(first) == sorted(second) == list(range(20))
    assert first != second
