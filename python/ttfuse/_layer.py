"""The trainable layer."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ttfuse._decompose import Limits, decompose, moments_of, round_cores
from ttfuse._functional import tt_linear
from ttfuse._module import TTModule, checked_ranks
from ttfuse._operators import decode, ops
from ttfuse._quantize import dequantize_in_place

if TYPE_CHECKING:
    from ttfuse._frozen import FrozenTTLinear


class TTLinear(TTModule):
    """nn.Linear with its weight held as a Tensor Train. It reads its parameters afresh on every call."""

    cores: nn.ParameterList
    bias: nn.Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        max_rank: int = 16,
        in_modes: Sequence[int] | None = None,
        out_modes: Sequence[int] | None = None,
        bias: bool = True,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        modes = ([] if given is None else list(given) for given in (in_modes, out_modes))
        spec = decode(ops.choose_spec(in_features, out_features, max_rank, *modes))
        cores = [torch.empty(shape, device=device, dtype=dtype) for shape in spec.core_shapes]
        self._hold(cores, cores[0].new_empty(out_features) if bias else None)
        self.reset_parameters()

    def _hold(self, cores: Sequence[Tensor], bias: Tensor | None) -> None:
        super().__init__()
        self.cores = nn.ParameterList(cores)
        self.register_parameter("bias", None if bias is None else nn.Parameter(bias))

    @classmethod
    def from_cores(cls, cores: Iterable[Tensor], bias: Tensor | None = None, ranks: Iterable[int] = ()) -> "TTLinear":
        """A layer with copies of `cores` and `bias`, on their device and of their dtype."""

        def own(tensor: Tensor) -> Tensor:
            return tensor.detach().clone(memory_format=torch.contiguous_format)

        cores = list(cores)
        ops.spec_of(cores, bias, ())  # Raises unless they form a layer.
        layer = cls.__new__(cls)
        layer._hold([own(core) for core in cores], None if bias is None else own(bias))
        layer.ranks = ranks
        return layer

    @classmethod
    def from_linear(
        cls,
        linear: nn.Module,
        max_rank: int | None = None,
        in_modes: Sequence[int] | None = None,
        out_modes: Sequence[int] | None = None,
        *,
        max_error: float | None = None,
        max_size: float | None = None,
        inputs: Tensor | None = None,
    ) -> "TTLinear":
        """An nn.Linear or Conv1D decomposed within every limit that is given. With none, `max_error` is 0.05.

        Modes are searched for unless given. With sample `inputs`, the error is that of the outputs on them.
        """
        from ttfuse._dense import bias_of, is_dense, weight_of  # That module imports this one.

        if not (is_dense(linear) or isinstance(linear, nn.Linear)):
            raise TypeError(f"the layer is a {type(linear).__name__}, expected an nn.Linear or Conv1D")
        weight, limits = weight_of(linear), Limits(max_error, max_rank, max_size)
        if inputs is not None and inputs.shape[-1:] != weight.shape[1:]:
            raise ValueError(f"inputs has shape {list(inputs.shape)}, expected {weight.shape[1]} columns")
        cores = decompose(weight, limits, None if inputs is None else moments_of(inputs), in_modes, out_modes).cores
        if not cores:
            raise ValueError(f"no smaller layer is within {limits}: keep it dense, or force a max_rank or max_size")
        return cls.from_cores(cores, bias_of(linear))

    def rounded(self, max_rank: int | None = None, *, max_error: float | None = None) -> "TTLinear":
        """A copy with the smallest bonds that the limits allow, whose leading slices are the best ones.

        With no limit this only regauges. Either way every slice changes, so the copy declares no ranks.
        """
        cores, bias = self._weights()
        limits = Limits(max_error, max_rank)
        if not (cores := round_cores(cores, limits).cores):
            raise ValueError(f"no rounding of the layer is within {limits}")
        return self.from_cores(cores, bias)

    def reset_parameters(self) -> None:
        """Gives W the variance of nn.Linear's weight, 1 / (3 in_features), in equal shares from each core."""
        share = 3 ** (1 / len(self.cores))
        for core in self.cores:
            rank_left, _, in_mode, _ = core.shape
            nn.init.normal_(core, std=1 / math.sqrt(share * rank_left * in_mode))
        if self.bias is not None:
            bound = 1 / math.sqrt(self.in_features)
            nn.init.uniform_(self.bias, -bound, bound)

    def forward(
        self,
        x: Tensor,
        active_rank: int | Tensor | None = None,
        *,
        activation: str | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        active_rank = self.default_rank if active_rank is None else active_rank
        cores, bias = self._weights()
        return tt_linear(x, cores, bias, active_rank, ranks=self._ranks, activation=activation, residual=residual)

    def freeze(
        self,
        *,
        device_ranks: bool = False,
        max_resident_bytes: int | None = None,
        max_workspace_bytes: int | None = None,
        compute: str | None = None,
    ) -> "FrozenTTLinear":
        """A snapshot for inference, which keeps its own cores packed for this device.

        `device_ranks` prepares it for an `active_rank` that is a tensor. `max_resident_bytes` limits what it keeps, and
        `max_workspace_bytes` the temporary memory of a call. `compute`, "fp8-e4m3", "int8" or "nvfp4", lets a call
        multiply in that format where that is faster, at its accuracy; `plan` tells.
        """
        from ttfuse._frozen import FrozenTTLinear  # That module imports this one.

        frozen = FrozenTTLinear(
            *self._weights(),
            self._ranks,
            device_ranks=device_ranks,
            max_resident_bytes=max_resident_bytes,
            max_workspace_bytes=max_workspace_bytes,
            compute=compute,
        )
        frozen.default_rank = self.default_rank
        return frozen

    def _weights(self) -> tuple[list[Tensor], Tensor | None]:
        # Module.__getattr__ costs a third of a tiny layer's call. Pruning and parametrizations need it, though: they
        # take a tensor out of _parameters.
        cores: Any = self._modules["cores"]
        held, own = cores._parameters, self._parameters
        names = map(str, range(cores._size))
        bias = own["bias"] if "bias" in own else self.bias  # get() would always evaluate self.bias.
        return [held[name] if name in held else getattr(cores, name) for name in names], bias

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._ranks:
            destination[f"{prefix}ranks"] = torch.tensor(self._ranks, dtype=torch.int32, device="cpu")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        dequantize_in_place(state_dict)
        # Ranks belong to the cores that they were trained with: new cores without any clear them.
        if (ranks := state_dict.pop(f"{prefix}ranks", None)) is not None:
            if ranks.ndim != 1 or ranks.is_floating_point():
                found = f"dtype {ranks.dtype} and shape {list(ranks.shape)}"
                raise RuntimeError(f"{prefix}ranks has {found}, expected a list of integers")
            self._ranks = checked_ranks(ranks.tolist())
        elif f"{prefix}cores.0" in state_dict:
            self._ranks = ()
        super()._load_from_state_dict(state_dict, prefix, *args)
