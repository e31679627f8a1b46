"""Whole models, changed in place: their layers' kind and rank."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from ttfuse._composite import declared_slice
from ttfuse._dense import check_untied, dense_layers, new_layer_like, weight_of
from ttfuse._layer import TTLinear
from ttfuse._module import TTModule
from ttfuse._names import Patterns, matching, naming, replace_modules


def replace_linears(
    model: nn.Module,
    patterns: Patterns,
    max_rank: int = 16,
    in_modes: Sequence[int] | None = None,
    out_modes: Sequence[int] | None = None,
    *,
    discard_weights: bool = False,
) -> list[str]:
    """Puts randomly initialised TT layers in place of the nn.Linear and Conv1D layers that match. Returns their names.

    Nothing is decomposed: the old weights and biases are lost, so any that hold values need `discard_weights=True`.
    """
    chosen = matching(dense_layers(model), patterns, "nn.Linear or Conv1D")
    check_untied(model, chosen)
    replacements: dict[nn.Module, nn.Module] = {}
    for name, dense in chosen.items():
        if not discard_weights and not weight_of(dense).is_meta:
            raise ValueError(
                f"{name!r} has weights, which a new TT layer does not keep: pass discard_weights=True to train it "
                "from scratch, or use compress_model to decompose it or add_adapters to fine-tune it"
            )
        with naming(name):
            replacements[dense] = new_layer_like(dense, max_rank, in_modes, out_modes, dense.bias is not None)
    replace_modules(model, replacements)
    return list(chosen)


def set_rank(model: nn.Module, rank: int | Mapping[str, int | None] | None) -> None:
    """Sets `default_rank` on every TT layer, or by pattern, where the last match wins. None is the whole layer."""
    layers = {name: module for name, module in model.named_modules() if isinstance(module, TTModule)}
    by_pattern = rank if isinstance(rank, Mapping) else {"*": rank}
    ranks = {name: value for pattern, value in by_pattern.items() for name in matching(layers, pattern, "TT layer")}
    for name, value in ranks.items():
        with naming(name):
            declared_slice(layers[name]._weights()[0], value, layers[name].ranks)
    for name, value in ranks.items():
        layers[name].default_rank = value


def freeze_model(model: nn.Module, patterns: Patterns = "*", **options: Any) -> list[str]:
    """Replaces the TTLinear layers that match with `layer.freeze(**options)`. Returns their names."""
    layers = {name: module for name, module in model.named_modules() if isinstance(module, TTLinear)}
    chosen = matching(layers, patterns, "TTLinear")
    replace_modules(model, {layer: layer.freeze(**options) for layer in chosen.values()})
    return list(chosen)
