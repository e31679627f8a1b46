"""Registers the kit's operators with PyTorch, and gives tracers the shapes that their C++ shape functions derive."""

import functools
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ttfuse._operators import ops


def _less(a: Any, b: Any) -> Any:
    """Without a comparison, which would fix a traced size."""
    return torch.sym_min(torch.sym_max(b - a, 0), 1)


_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "sum": lambda a, b: a + b,
    "difference": lambda a, b: a - b,
    "product": lambda a, b: a * b,
    "floor_div": lambda a, b: a // b,
    "ceil_div": lambda a, b: -(-a // b),
    "min": torch.sym_min,
    "max": torch.sym_max,
    "equal": lambda a, b: 1 - _less(a, b) - _less(b, a),
    "less": _less,
}


def _size(formula: Any, symbols: list[Any], counts: dict[int, Any]) -> Any:
    """Evaluates what adapters/torch/kit_tracing.cpp writes."""
    if isinstance(formula, int):
        return formula
    kind, number, *operands = formula
    if kind == "symbol":
        return symbols[number]
    left, right = (_size(operand, symbols, counts) for operand in operands)
    if kind != "counted":
        return _OPERATIONS[kind](left, right)
    if number not in counts:
        bound = right if isinstance(right, int) else None
        counts[number] = 0 if bound == 0 else torch.library.get_ctx().new_dynamic_size(max=bound)
    return counts[number]


class Description(NamedTuple):
    dtype: torch.dtype
    shape: Sequence[Any]
    channels_last: bool = False


def _describe(tensor: Tensor) -> Description:
    channels_last = tensor.dim() >= 3 and not tensor.is_contiguous() and tensor.movedim(-3, -1).is_contiguous()
    return Description(tensor.dtype, tensor.shape, channels_last)


def _entry(given: Description) -> dict[str, Any]:
    shape = [size if isinstance(size, int) else None for size in given.shape]
    return {"dtype": str(given.dtype).removeprefix("torch."), "shape": shape, "channels_last": given.channels_last}


def traced_outputs(
    shape_function: Any, inputs: Sequence[Description | None], device: torch.device, *attributes: Any
) -> list[Tensor]:
    """Empty tensors, of the types and shapes that a C++ shape function derives."""
    request = json.dumps([given and _entry(given) for given in inputs])
    with torch._C._DisableTorchDispatch():
        outputs = json.loads(shape_function(request, *attributes))
    symbols = [size for given in inputs if given for size in given.shape if not isinstance(size, int)]
    counts: dict[int, Any] = {}
    results = []
    for output in outputs:
        shape = [_size(formula, symbols, counts) for formula in output["shape"]]
        order = list(range(len(shape)))
        if output["channels_last"]:
            order.append(order.pop(-3))
        results.append(torch.empty_permuted(shape, order, dtype=getattr(torch, output["dtype"]), device=device))
    return results


def _fake(shape_function: Any, input_places: list[int], *args: Any, tactic: int = 0) -> Any:
    # One meta tensor among real ones also comes here, and must not get an uninitialised result.
    if len(devices := {str(argument.device) for argument in args if isinstance(argument, Tensor)}) > 1:
        raise RuntimeError(f"the tensors are on {sorted(devices)}, expected one device")
    inputs = [None if given is None else _describe(given) for place, given in enumerate(args) if place in input_places]
    attributes = [given for place, given in enumerate(args) if place not in input_places]
    results = traced_outputs(shape_function, inputs, args[0].device, *attributes)
    return results[0] if len(results) == 1 else tuple(results) or None


def _note_writes(operator: Any, written: list[int], keys: Any, *args: Any, **kwargs: Any) -> Any:
    """A stable kernel cannot tell autograd that a saved tensor has changed."""
    torch.autograd.graph.increment_version([args[index] for index in written])
    with torch._C._AutoDispatchBelowADInplaceOrView():
        return operator.redispatch(keys & torch._C._after_ADInplaceOrView_keyset, *args, **kwargs)


@functools.cache
def _library(space: str) -> torch.library.Library:
    return torch.library.Library(space, "FRAGMENT")


def _register(path: str | None) -> list[str]:
    names: list[str] = ops.load_operators(path)
    for full_name in names:
        space, name = full_name.split("::")
        operator, shape_function = (
            getattr(getattr(torch.ops, space), own).default for own in (name, f"{name}_outputs")
        )
        arguments = operator._schema.arguments
        others = {"tactic", *(argument.name for argument in shape_function._schema.arguments[1:])}
        input_places = [place for place, argument in enumerate(arguments) if argument.name not in others]
        torch.library.register_fake(
            full_name, functools.partial(_fake, shape_function, input_places), lib=_library(space)
        )
        if written := [index for index, argument in enumerate(arguments) if argument.is_write]:
            kernel = functools.partial(_note_writes, operator, written)
            _library(space).impl(name, kernel, "ADInplaceOrView", with_keyset=True)
    return names


def load_operators(library: str | os.PathLike[str]) -> list[str]:
    """Adds the operators of a library built on the kit to `torch.ops`, and returns their names, as "space::name"."""
    return _register(str(Path(library).resolve()))


_register(None)
