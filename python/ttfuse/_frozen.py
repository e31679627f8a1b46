"""The packed layer, for inference."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch._C import _is_any_autocast_enabled
from torch.compiler import is_dynamo_compiling

from ttfuse._composite import epilogue
from ttfuse._functional import autocast, autocast_dtype, tt_linear
from ttfuse._gradients import is_transformed, needs_gradient
from ttfuse._layer import TTLinear
from ttfuse._module import TTModule, checked_ranks
from ttfuse._operators import DTYPES, activation_number, compute_number, ops, split_rank
from ttfuse._quantized_matrix import QuantizedMatrix, as_codes
from ttfuse._resident import layout, pack, weights_in

_frozen_linear = ops.frozen_linear.default
_unwrapped_frozen_linear = _frozen_linear._op  # Spares an eager call one Python frame, but Dynamo cannot follow it.


class FrozenTTLinear(TTModule):
    """What TTLinear.freeze returns. It has no parameters, only one tensor of bytes, but passes x's gradient on."""

    resident: Tensor
    _compute: int | None = None  # Older pickles have none.

    def __init__(
        self,
        cores: Iterable[Tensor],
        bias: Tensor | None = None,
        ranks: Iterable[int] = (),
        *,
        device_ranks: bool = False,
        max_resident_bytes: int | None = None,
        max_workspace_bytes: int | None = None,
        compute: str | None = None,
    ) -> None:
        super().__init__()
        self._compute = compute_number(compute)
        self._device_ranks, self._limits = device_ranks, (max_resident_bytes, max_workspace_bytes)
        self._pack(list(cores), bias, checked_ranks(ranks))

    def _pack(self, cores: list[Tensor], bias: Tensor | None, ranks: tuple[int, ...]) -> None:
        for k, core in enumerate(cores):
            if self._compute is not None and not core.is_meta and not core.isfinite().all():
                raise ValueError(f"core {k} holds NaN or infinity, expected finite weights for 8-bit compute")
        spec = tuple(ops.spec_of(cores, bias, ranks, self._device_ranks, *self._limits, self._compute))
        resident, self._engine_id = pack(cores, bias, spec)
        self._spec, self._ranks = spec, ranks
        self.register_buffer("resident", resident, persistent=False)

    def forward(
        self,
        x: Tensor | QuantizedMatrix,
        active_rank: int | Tensor | None = None,
        *,
        activation: str | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        active_rank = self.default_rank if active_rank is None else active_rank
        rank, device_ranks = (None, None) if active_rank is None else split_rank(active_rank)
        if device_ranks is not None and not self._device_ranks:
            raise RuntimeError("active_rank is a tensor, but the layer was not frozen with device_ranks=True")
        number = 0 if activation is None else activation_number(activation)
        spec, engine_id = self._spec, self._engine_id
        packs_serve = engine_id != 0 and not is_transformed()
        if isinstance(x, QuantizedMatrix):
            own_dtype = DTYPES[spec[0]]
            if packs_serve and device_ranks is None and residual is None and not _is_any_autocast_enabled():
                codes = (as_codes(x.codes), x.block_scales, x.scale)
                direct: Tensor = ops.frozen_linear_of_codes(*codes, *self._packs(), rank, number, own_dtype)
                return direct
            x = x.dequantize(torch.float32 if own_dtype == torch.float64 else own_dtype).to(own_dtype)
        if _is_any_autocast_enabled() and (dtype := autocast_dtype(x)) is not None:
            x = autocast(x, dtype)
            if residual is not None and residual.dtype != x.dtype:
                return epilogue(self.forward(x, active_rank), activation, residual)
            packs_serve = packs_serve and dtype == DTYPES[spec[0]]
        if not packs_serve:
            cores, bias = self._weights()
            return tt_linear(x, cores, bias, active_rank, ranks=self._ranks, activation=activation, residual=residual)

        resident = self._buffers["resident"]  # Module.__getattr__ is slow enough to show.
        if needs_gradient(x, residual):
            y = ops.frozen_linear_with_grad(x, resident, spec, engine_id, rank, residual, device_ranks)
            return epilogue(y, activation, None)
        operator = _frozen_linear if is_dynamo_compiling() else _unwrapped_frozen_linear
        fused: Tensor = operator(x, resident, spec, engine_id, rank, number, residual, device_ranks)
        return fused

    def plan(self, tokens: int, active_rank: int | Tensor | None = None) -> str:
        """The tactic, tiling, arithmetic and memory of a call with that many tokens."""
        return str(ops.frozen_plans(*self._packs(), False, tokens, *self._split_rank(active_rank))[0])

    def tactics(self, tokens: int, active_rank: int | Tensor | None = None) -> list[str]:
        """The plans worth timing for such a call, as `run_tactic` numbers them. The first is the cost model's."""
        return list(ops.frozen_plans(*self._packs(), True, tokens, *self._split_rank(active_rank)))

    def run_tactic(self, x: Tensor, tactic: int, active_rank: int | Tensor | None = None) -> Tensor:
        """The layer's result by one of its `tactics`, with no gradient or autocast."""
        y: Tensor = ops.frozen_tactic(x.detach(), *self._packs(), tactic, *self._split_rank(active_rank))
        return y

    def _packs(self) -> tuple[Tensor, tuple[int, ...], int]:
        if self._engine_id == 0:
            found = f"{DTYPES[self._spec[0]]} on {self.resident.device}"
            raise RuntimeError(f"the layer is {found}, expected float32, float16 or bfloat16 on cpu or cuda for a plan")
        return self.resident, self._spec, self._engine_id

    def _split_rank(self, active_rank: int | Tensor | None) -> tuple[int | None, Tensor | None]:
        return split_rank(self.default_rank if active_rank is None else active_rank)

    def unfreeze(self) -> TTLinear:
        """A trainable copy."""
        layer = TTLinear.from_cores(*self._weights(), self._ranks)
        layer.default_rank = self.default_rank
        return layer

    def _weights(self) -> tuple[list[Tensor], Tensor | None]:
        return weights_in(self.resident, self._spec)

    def _declare(self, ranks: tuple[int, ...]) -> None:
        self._pack(*self._weights(), ranks)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "FrozenTTLinear":
        """Behind to(), cuda(), half() and their like."""
        cores, bias = self._weights()
        moved = [fn(core) for core in cores]
        if moved[0] is not cores[0]:
            self._pack(moved, None if bias is None else fn(bias), self._ranks)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        _, engine_id = layout(self.resident, self._spec)
        if engine_id != self._engine_id:  # Pickled on another device or by another release.
            self._pack(*self._weights(), self._ranks)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        # Copies, since a write through a view would leave the packs behind.
        self.unfreeze().state_dict(destination=destination, prefix=prefix)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        super()._load_from_state_dict(state_dict, prefix, local_metadata, False, [], [], error_msgs)  # Runs the hooks.
        own = {key.removeprefix(prefix): value for key, value in state_dict.items() if key.startswith(prefix)}
        assign = local_metadata.get("assign_to_params_buffers", False)
        layer = self.unfreeze()
        try:
            keys = layer.load_state_dict(own, strict=False, assign=assign)
        except RuntimeError as error:
            error_msgs.append(f"in the frozen layer {prefix!r}: {error}")
            return
        missing_keys += [prefix + key for key in keys.missing_keys]
        unexpected_keys += [prefix + key for key in keys.unexpected_keys]

        before, engine_id = self.resident, self._engine_id
        self._pack(*layer._weights(), layer.ranks)
        if not assign and self._engine_id == engine_id:
            self.resident = before.copy_(self.resident)  # Captured CUDA graphs hold this address.
