"""C = alpha A B^T for matrices in FP8 or NVFP4."""

from typing import NamedTuple

import torch
from torch import Tensor

from ttfuse._operators import DTYPES, ops
from ttfuse._quantized_matrix import as_codes, check_one_device
from ttfuse._tuning import save_or_warn

_scaled_gemm = ops.scaled_gemm.default
_scaled_gemm_into = ops.scaled_gemm_into.default


class GemmTuning(NamedTuple):
    algo: int
    first_us: float
    tuned_us: float


class ScaledGemmRunner:
    """Multiplies codes `a`, m x k, by codes `b`, n x k, on their device. It passes no gradient on.

    All runners share what is known of each shape, device and output type, and are safe from many threads and streams.
    """

    def __init__(self, out_dtype: torch.dtype = torch.bfloat16) -> None:
        if out_dtype not in DTYPES[:3]:
            raise ValueError(f"out_dtype is {out_dtype}, expected float32, float16 or bfloat16")
        self.out_dtype = out_dtype

    def get_num_heuristic_algos(self, a: Tensor, b: Tensor) -> int:
        """Algorithms are numbered from 0. With none, `run_gemm` takes the library's default."""
        return int(ops.scaled_gemm_algos(as_codes(a), as_codes(b), self.out_dtype)[0])

    def best_algo(self, a: Tensor, b: Tensor) -> int:
        """The algorithm that -1 now stands for."""
        return int(ops.scaled_gemm_algos(as_codes(a), as_codes(b), self.out_dtype)[1])

    def run_gemm(
        self,
        a: Tensor,
        b: Tensor,
        alpha: Tensor,
        a_scales: Tensor | None = None,
        b_scales: Tensor | None = None,
        *,
        algo: int = -1,
        out: Tensor | None = None,
    ) -> Tensor:
        """`alpha` is one float32 on the same device. NVFP4 needs both matrices' swizzled block scales.

        `algo` is a number, or -1 for the tuned algorithm if there is one and else the first. `out` is contiguous.
        """
        operands = (as_codes(a), as_codes(b), a_scales, b_scales, alpha)
        if out is None:
            result: Tensor = _scaled_gemm(*operands, self.out_dtype, algo)
            return result
        if out.dtype != self.out_dtype:
            raise RuntimeError(f"out has dtype {out.dtype}, expected {self.out_dtype}, the runner's out_dtype")
        _scaled_gemm_into(out, *operands, algo)
        if not torch.compiler.is_compiling():
            torch.autograd.graph.increment_version(out)  # A stable operator does not, and autograd must know.
        return out

    def tune(self, a: Tensor, b: Tensor) -> GemmTuning:
        """Times the algorithms on random matrices like these, and saves the winner.

        It serves every m that rounds up to the same power of two.
        """
        tuning = GemmTuning(*ops.tune_scaled_gemm(as_codes(a), as_codes(b), self.out_dtype))
        save_or_warn()
        return tuning


def _fake_into(
    out: Tensor | None, a: Tensor, b: Tensor, a_scales: Tensor | None, b_scales: Tensor | None, alpha: Tensor, _: int
) -> None:
    check_one_device(a=a, b=b, a_scales=a_scales, b_scales=b_scales, alpha=alpha, out=out)


def _fake_gemm(
    a: Tensor, b: Tensor, a_scales: Tensor | None, b_scales: Tensor | None, alpha: Tensor, dtype: torch.dtype, algo: int
) -> Tensor:
    _fake_into(None, a, b, a_scales, b_scales, alpha, algo)
    return a.new_empty(a.shape[0], b.shape[0], dtype=dtype)


torch.library.register_fake("ttfuse::scaled_gemm", _fake_gemm)
torch.library.register_fake("ttfuse::scaled_gemm_into", _fake_into)
