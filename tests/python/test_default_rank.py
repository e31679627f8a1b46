import torch

import ttfuse
from reference import IN_FEATURES, assert_close, assert_linear, dense


def test_the_default_rank_serves_calls_that_give_none(make_layer, weights, device):
    layer = make_layer(*weights)
    layer.default_rank = 2
    x = torch.randn(3, IN_FEATURES, device=device)
    assert_linear(layer(x), x, *weights, rank=2)
    assert_linear(layer(x, active_rank=5), x, *weights, rank=5)
    assert_close(layer.to_dense(), dense(weights[0], 2))


def test_freezing_and_unfreezing_keep_the_default_rank(weights):
    layer = ttfuse.TTLinear.from_cores(*weights)
    layer.default_rank = 2
    assert "at rank 2" in layer.freeze().plan(tokens=1)
    assert layer.freeze().unfreeze().default_rank == 2
