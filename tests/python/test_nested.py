import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import ttfuse


@pytest.fixture
def model():
    return nn.Sequential(ttfuse.TTLinear(64, 64, 8, (8, 8), (8, 8)), ttfuse.TTLinear(64, 64, 3, (8, 8), (8, 8)))


@pytest.mark.parametrize("run", [nn.Module.__call__, lambda *call: checkpoint(*call, use_reentrant=False)])
def test_gradients_are_the_mean_over_both_ranks(model, run):
    x = torch.randn(5, 64)
    expected = {rank: model[1](model[0](x, rank), rank).square().mean() for rank in (8, 2)}
    gradients = torch.autograd.grad(sum(expected.values()) / 2, list(model.parameters()))
    losses = ttfuse.nested_backward(model, lambda: run(model, x).square().mean(), ranks=[2, 8])
    torch.testing.assert_close(losses, expected)
    torch.testing.assert_close([parameter.grad for parameter in model.parameters()], list(gradients))
    assert [layer.default_rank for layer in model] == [None, None]


@pytest.mark.parametrize(
    ("ranks", "declared"), [([2, 4], [(2, 4, 8), (2, 3)]), (None, [tuple(range(1, 9)), (1, 2, 3)])]
)
def test_it_draws_and_declares_the_same_ranks(model, ranks, declared):
    steps = [ttfuse.nested_backward(model, lambda: model(torch.ones(64)).sum(), ranks) for _ in range(40)]
    assert {rank for losses in steps for rank in losses} == set(declared[0])
    assert [layer.ranks for layer in model] == declared


def test_layers_that_are_not_trained_keep_their_rank(model):
    model[1].requires_grad_(False)
    ttfuse.nested_backward(model, lambda: model(torch.ones(64)).sum(), [2])
    assert [layer.ranks for layer in model] == [(2, 8), ()]


@pytest.mark.parametrize(("ranks", "message"), [([8, 16], "below the full rank, 8"), ([0, 2], "at least 1")])
def test_bad_ranks(model, ranks, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        ttfuse.nested_backward(model, lambda: model(torch.ones(64)).sum(), ranks)
    assert model[0].ranks == ()
