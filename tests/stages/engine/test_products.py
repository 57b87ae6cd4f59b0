import pytest
import torch

from stages.engine import products
from stages.engine.products import Products


def exact(x, weight):
    return (x[:, None] * weight).cumsum(-1)[..., -1]


def backwards(x, weight):
    return (x[:, None] * weight).flip(-1).sum(-1)


def by_height(x, weight):
    return exact(x, weight) if len(x) in (8, 16) else backwards(x, weight)


def by_place(x, weight):
    return torch.cat([exact(x[:6], weight), backwards(x[6:], weight)])


@pytest.mark.parametrize("library", [torch.nn.functional.linear, by_height, by_place])
def test_a_row_has_the_same_bits_whatever_order_the_library_sums_in(monkeypatch, library):
    monkeypatch.setattr(products, "linear", library)
    torch.manual_seed(0)
    x, weight, bias = torch.randn(40, 96), torch.randn(24, 96), torch.randn(24)
    apply = Products(8, backwards)
    for count in range(1, 20):  # verdicts on an untrained adapter must hold for a trained one
        apply(x[:count], torch.zeros_like(weight), None)
    whole = apply(x, weight, bias)
    torch.testing.assert_close(whole, x @ weight.T + bias, atol=1e-4, rtol=0)
    for count in range(1, 20):
        assert torch.equal(apply(x[count : 2 * count], weight, bias), whole[count : 2 * count])


def test_a_height_that_agrees_takes_one_call(monkeypatch):
    heights = []
    monkeypatch.setattr(products, "linear", lambda x, w: heights.append(len(x)) or by_height(x, w))
    apply, weight = Products(tile=8), torch.randn(24, 96)
    for count, expected in [(16, [16]), (20, [8, 8, 8])]:
        apply(torch.randn(count, 96), weight, None)
        heights.clear()
        apply(torch.randn(count, 96), weight, None)
        assert heights == expected
