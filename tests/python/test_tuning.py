"""Numbered tactics and ttfuse.tune. Winners last as long as the process, so these layers have shapes of their own."""

import pytest
import torch
from torch import nn

import ttfuse
from reference import assert_linear, random_weights


def test_every_tactic_runs_by_number(device, weights):
    frozen = ttfuse.FrozenTTLinear(*weights)
    x = torch.randn(9, frozen.in_features, device=device)
    tactics = frozen.tactics(9, 4)
    assert tactics[0] == frozen.plan(9, 4)
    for number in range(len(tactics)):
        assert_linear(frozen.run_tactic(x, number, 4), x, *weights, 4)
    with pytest.raises(RuntimeError, match=f"the tactic is {len(tactics)}, expected 0 to {len(tactics) - 1}"):
        frozen.run_tactic(x, len(tactics), 4)


def test_a_model_is_tuned_once_for_each_shape(device, tmp_path, monkeypatch):
    weights = random_weights((6, 8), (4, 12), (5,), torch.bfloat16, device)
    layer = ttfuse.TTLinear.from_cores(*weights, [2, 5])
    model = nn.Sequential(layer.freeze(), nn.ReLU(), layer.freeze(), layer)
    monkeypatch.setenv("TTFUSE_TUNING_CACHE", str(tmp_path / "cache"))
    results = ttfuse.tune(model, tokens=[7])
    assert [(result.layer, result.rank) for result in results] == [("0", 2), ("0", 5), ("3", 2), ("3", 5)]
    assert all(result.tuned_us <= result.model_us for result in results)
    assert model[2].plan(7, 2) == model[2].tactics(7, 2)[results[0].tactic]
    assert (tmp_path / "cache").read_text().count("6x8 -> 4x12") == 4
    x = torch.randn(7, 48).to(device, torch.bfloat16)
    assert_linear(model[2](x, 2), x, *weights, 2)


def test_a_cache_that_cannot_be_written_is_a_warning(tmp_path, monkeypatch):
    monkeypatch.setenv("TTFUSE_TUNING_CACHE", str(tmp_path))
    with pytest.warns(UserWarning, match="this process only: .*not a regular file"):
        assert len(ttfuse.tune(ttfuse.TTLinear(22, 26), tokens=[1])) == 1


def test_what_cannot_be_tuned_is_named():
    with pytest.raises(ValueError, match="the Linear has no TT layer"):
        ttfuse.tune(nn.Linear(2, 2))
    with pytest.raises(RuntimeError, match=r"layer '0': it is torch\.float64 on cpu"):
        ttfuse.tune(nn.Sequential(ttfuse.TTLinear(22, 26).double()))
