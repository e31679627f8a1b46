"""Fine-tuning: a TT layer beside a dense layer that stays as it is."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ttfuse._composite import declared_slice, dense_weight
from ttfuse._dense import check_untied, dense_layers, new_layer_like, weight_of
from ttfuse._module import TTModule
from ttfuse._names import Patterns, matching, naming, replace_modules


class TTAdapter(nn.Module):
    """`base(x) + tt(x)`."""

    def __init__(self, base: nn.Module, tt: TTModule) -> None:
        super().__init__()
        self.base, self.tt = base, tt

    def forward(self, x: Tensor, active_rank: int | None = None) -> Tensor:
        y: Tensor = self.tt(x, active_rank, residual=self.base(x))
        return y

    @torch.no_grad()
    def _merged_weight(self) -> Tensor:
        """Summed in float32 or wider, so that the result is rounded once."""
        weight = weight_of(self.base)
        cores = [core.to(torch.promote_types(weight.dtype, torch.float32)) for core in self.tt._weights()[0]]
        return weight + dense_weight(cores, self.tt.default_rank, self.tt.ranks)


def _adapters(model: nn.Module) -> dict[str, TTAdapter]:
    return {name: module for name, module in model.named_modules() if isinstance(module, TTAdapter)}


def add_adapters(
    model: nn.Module,
    patterns: Patterns,
    max_rank: int = 16,
    in_modes: Sequence[int] | None = None,
    out_modes: Sequence[int] | None = None,
) -> list[str]:
    """Adds a zero TT layer to the nn.Linear and Conv1D layers that match. Returns their names.

    Afterwards only the model's adapters need gradients.
    """
    bases = {adapter.base for adapter in _adapters(model).values()}
    candidates = {name: layer for name, layer in dense_layers(model).items() if layer not in bases}
    chosen = matching(candidates, patterns, "nn.Linear or Conv1D without an adapter")
    replacements: dict[nn.Module, nn.Module] = {}
    for name, base in chosen.items():
        with naming(name):
            tt = new_layer_like(base, max_rank, in_modes, out_modes, bias=False)
        nn.init.zeros_(tt.cores[-1])  # With two zero cores, no core would get a gradient.
        replacements[base] = TTAdapter(base, tt)
    replace_modules(model, replacements)
    model.requires_grad_(False)
    for adapter in _adapters(model).values():
        adapter.tt.requires_grad_()
    return list(chosen)


def merge_adapters(model: nn.Module, patterns: Patterns = "*") -> list[str]:
    """Adds each matching adapter, at its default rank, to its base's weight, and removes it. Returns their names."""
    chosen = matching(_adapters(model), patterns, "TTAdapter")
    check_untied(model, {name: adapter.base for name, adapter in chosen.items()})
    for name, adapter in chosen.items():
        cores, bias = adapter.tt._weights()
        if bias is not None:
            raise ValueError(f"the adapter {name!r} has a bias, expected only cores to merge")
        with naming(name):
            declared_slice(cores, adapter.tt.default_rank, adapter.tt.ranks)
    replace_modules(model, {adapter: adapter.base for adapter in chosen.values()})
    for adapter in chosen.values():
        weight_of(adapter.base).copy_(adapter._merged_weight())
    return list(chosen)
