"""A layer as the kit's TT operator, which is also the TensorRT plugin."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

import ttfuse._kit  # noqa: F401 - it registers the operator
from ttfuse._module import TTModule

SPACE, NAME, VERSION = "tensorrt_llm", "QTensorFormerPlugin_TRT", "2.1.0"

_space = getattr(torch.ops, SPACE)
_run, _prepare, _tactics = (getattr(_space, NAME + end).default for end in ("", "_prepare", "_tactics"))


def weights_of(layer: TTModule) -> tuple[Tensor, Tensor | None]:
    """The attributes `cores` and `bias`."""
    cores, bias = layer._weights()
    return torch.cat([core.detach().flatten() for core in cores]), None if bias is None else bias.detach()


def codes_of(quantized: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], list[int]]:
    """A quantised layer's tensors as the attributes `cores`, `block_scales` and `bond_scales`, and `quantization`."""
    count = sum(key.endswith(".bond_scales") for key in quantized)
    parts = {"cores": ("", torch.int8), "block_scales": (".block_scales", torch.int8)}
    parts["bond_scales"] = (".bond_scales", torch.float32)
    joined = {
        name: torch.cat([quantized[f"cores.{k}{end}"].view(dtype) for k in range(count)])
        for name, (end, dtype) in parts.items()
        if f"cores.0{end}" in quantized
    }
    return joined, quantized["quantization"].tolist()


def attributes_of(layer: TTModule, active_rank: int | None) -> dict[str, Any]:
    """The other attributes, for a layer that will run at one rank, or with None at any."""
    full_rank = max(layer.bonds, default=1)
    attributes: dict[str, Any] = {
        "in_modes": list(layer.in_modes),
        "out_modes": list(layer.out_modes),
        "max_tt_rank": full_rank,
        "bonds": list(layer.bonds),
        "ranks": sorted({min(rank, full_rank) for rank in layer.ranks}),
        "active_rank": full_rank if active_rank is None else min(active_rank, full_rank),
    }
    # Declaring the one rank makes it the one that is packed. A rank that the layer refuses stays refused.
    if active_rank is not None and (not layer.ranks or attributes["active_rank"] in attributes["ranks"]):
        attributes["ranks"] = [attributes["active_rank"]]
    return attributes


class TacticRunner:
    """A snapshot of a layer at one rank, with the methods of TensorRT-LLM's TunableRunner.

    A tactic serves every token count: those that round up to the power of two that it was listed for get its plan.
    """

    def __init__(self, layer: TTModule, active_rank: int | None = None, max_workspace_bytes: int = 2**30) -> None:
        rank = layer.default_rank if active_rank is None else active_rank
        attributes = attributes_of(layer, max(layer.bonds, default=1) if rank is None else rank)
        attributes["max_workspace_bytes"] = max_workspace_bytes
        cores, bias = weights_of(layer)
        state = _prepare(cores.new_empty(0, layer.in_features), None, cores, bias, **attributes)
        # By position, because PyTorch takes microseconds to match keywords.
        declared = _tactics._schema.arguments[2 + len(state) :]
        while declared[-1].name not in attributes:
            declared.pop()
        self._arguments = (None, *state, *[attributes.get(each.name, each.default_value) for each in declared])
        self._identity = f"{attributes}, {cores.dtype}"

    def get_valid_tactics(self, inputs: Sequence[Tensor], profile: object = None, **kwargs: object) -> list[int]:
        return [-1, *_tactics(inputs[0], *self._arguments)]

    def forward(
        self, inputs: Sequence[Tensor], tactic: int = -1, do_preparation: bool = False, **kwargs: object
    ) -> Tensor:
        """The layer's result for `inputs[0]`. Tactic -1 is the cost model's choice."""
        y: Tensor = _run(inputs[0], *self._arguments, tactic=max(tactic, 0))
        return y

    def __call__(self, inputs: Sequence[Tensor], **kwargs: Any) -> Tensor:
        return self.forward(inputs, **kwargs)

    def unique_id(self) -> str:
        """Equal for layers of one shape, type and rank, which can share what was tuned."""
        return self._identity

    def __hash__(self) -> int:
        return hash(self._identity)
