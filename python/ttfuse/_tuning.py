"""Lets measurements overrule the cost model, for every layer of a model."""

import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from torch import nn

from ttfuse._frozen import FrozenTTLinear
from ttfuse._module import TTModule
from ttfuse._names import naming
from ttfuse._operators import RANK_SOURCES, has_kernel, ops


class Tuning(NamedTuple):
    """One case. Layers of one shape share their cases, and `layer` is the first one's name."""

    layer: str
    tokens: int
    rank_source: str
    rank: int
    tactic: int
    model_us: float
    tuned_us: float


def save_or_warn() -> None:
    try:
        ops.save_tuning()
    except RuntimeError as error:
        warnings.warn(f"the winners serve this process only: {error}", stacklevel=3)


def _cases(layer: TTModule, ranks: list[int] | None, on_gpu: bool) -> Iterator[tuple[str, int]]:
    full = max(layer.bonds, default=1)
    default = layer.default_rank if isinstance(layer.default_rank, int) else full
    for rank in ranks or layer.ranks or [default]:
        yield "host", min(rank, full)
    # The CPU reads such ranks itself, and runs the host's plans.
    if on_gpu and isinstance(layer, FrozenTTLinear) and layer._device_ranks:
        yield from [("device", full), ("per_token", full)]


def tune(model: nn.Module, tokens: Iterable[int] = (1, 16, 256), ranks: Iterable[int] | None = None) -> list[Tuning]:
    """Times the tactics of every TT layer in `model`, which may itself be one, and saves the winners.

    A count of `tokens` stands for all that round up to the same power of two. By default `ranks` are each layer's
    declared ranks, or else its default rank. Layers that exist use the winners from their next call on.
    """
    token_counts, wanted_ranks = list(tokens), None if ranks is None else list(ranks)
    layers = {name: module for name, module in model.named_modules() if isinstance(module, TTModule)}
    if not layers:
        raise ValueError(f"the {type(model).__name__} has no TT layer, expected at least one to tune")
    done: dict[object, Tuning] = {}
    for name, layer in layers.items():
        cores, bias = layer._weights()
        core, frozen = cores[0], isinstance(layer, FrozenTTLinear)
        with naming(name):
            if not has_kernel(core, core.dtype):
                found = f"{core.dtype} on {core.device}"
                raise RuntimeError(f"it is {found}, expected float32, float16 or bfloat16 on cpu or cuda to tune")
            spec = layer._spec if isinstance(layer, FrozenTTLinear) else tuple(ops.spec_of(cores, bias, layer.ranks))
            for source, rank in _cases(layer, wanted_ranks, core.is_cuda):
                for count in token_counts:
                    if (key := (core.device, spec, frozen, count, rank, source)) not in done:
                        result = ops.tune(core, spec, frozen, count, rank, RANK_SOURCES.index(source))
                        done[key] = Tuning(name, count, source, *result)
    save_or_warn()
    return list(done.values())
