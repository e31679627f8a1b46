"""The dense layers that a TT layer can stand in for: nn.Linear and GPT-2's Conv1D."""

from collections import Counter
from collections.abc import Sequence

from torch import Tensor, nn

from ttfuse._layer import TTLinear


def _is_conv1d(module: nn.Module) -> bool:
    # By name, so that transformers need not be installed.
    return type(module).__name__ == "Conv1D" and type(module).__module__.startswith("transformers.")


def is_dense(module: nn.Module) -> bool:
    # No subclass: one may be quantised, or belong to nn.MultiheadAttention, which never calls it.
    return type(module) is nn.Linear or _is_conv1d(module)


def dense_layers(model: nn.Module) -> dict[str, nn.Module]:
    return {name: module for name, module in model.named_modules() if is_dense(module)}


def weight_of(layer: nn.Module) -> Tensor:
    """A view with the axes (out, in), outside autograd."""
    weight = layer.get_parameter("weight").detach()
    return weight.T if _is_conv1d(layer) else weight


def bias_of(layer: nn.Module) -> Tensor | None:
    return layer.bias if isinstance(layer.bias, Tensor) else None


def tied_layers(model: nn.Module, layers: dict[str, nn.Module]) -> list[str]:
    owners = Counter(parameter for module in model.modules() for parameter in module.parameters(recurse=False))
    return [name for name, layer in layers.items() if owners[layer.get_parameter("weight")] > 1]


def check_untied(model: nn.Module, layers: dict[str, nn.Module]) -> None:
    if tied := tied_layers(model, layers):
        raise ValueError(f"{tied[0]!r} shares its weight with another module, expected a weight of its own")


def new_layer_like(
    dense: nn.Module, max_rank: int, in_modes: Sequence[int] | None, out_modes: Sequence[int] | None, bias: bool
) -> TTLinear:
    weight = weight_of(dense)
    return TTLinear(weight.shape[1], weight.shape[0], max_rank, in_modes, out_modes, bias, weight.device, weight.dtype)
