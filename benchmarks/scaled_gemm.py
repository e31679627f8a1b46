"""The scaled GEMM beside torch._scaled_mm and a BF16 linear, before and after tuning."""

import argparse
import functools
import statistics
from collections.abc import Callable

import torch
from torch import Tensor

import accuracy
import ttfuse
from cases import parse_and_set_up
from report import Row, print_line
from timing import Timer, copies_for, in_turn

COLUMNS = ["m", "n", "k", "algos", "bf16", "scaled_mm", "ttfuse", "tuned", "bf16/tuned", "scaled_mm/tuned"]
_CHECKED_ROWS = 16


def _has_scaled_mm(format: str, device: str) -> bool:
    if device == "cpu":
        return format == "fp8-e4m3"
    return torch.cuda.get_device_capability() >= ((10, 0) if format == "nvfp4" else (8, 9))


def _scaled_mm(a: ttfuse.QuantizedMatrix, b: ttfuse.QuantizedMatrix, dtype: torch.dtype, codes: Tensor) -> Tensor:
    if a.block_scales is None or b.block_scales is None:
        return torch._scaled_mm(codes, b.codes.T, a.scale, b.scale, out_dtype=dtype)
    # PyTorch's FP4 call has no alpha, so it does a little less than ours.
    fp4 = torch.float4_e2m1fn_x2
    return torch._scaled_mm(codes.view(fp4), b.codes.view(fp4).T, a.block_scales, b.block_scales, out_dtype=dtype)


def measure(m: int, weight: Tensor, format: str, dtype: torch.dtype) -> Row:
    device, (n, k) = weight.device.type, weight.shape
    timer = Timer(m, k, device, torch.bfloat16)
    operands = [ttfuse.quantize_matrix(x, format) for x in timer.inputs]
    a, codes = operands[0], [operand.codes for operand in operands]
    weights = [weight.clone() for _ in range(copies_for(device))]
    bs = [ttfuse.quantize_matrix(copy, format) for copy in weights]
    runner, alpha = ttfuse.ScaledGemmRunner(dtype), a.scale * bs[0].scale

    def ours(b: ttfuse.QuantizedMatrix, algo: int = -1) -> Callable[[Tensor], Tensor]:
        return lambda x: runner.run_gemm(x, b.codes, alpha, a.block_scales, b.block_scales, algo=algo)

    row: Row = {"m": m, "n": n, "k": k, "algos": runner.get_num_heuristic_algos(a.codes, bs[0].codes)}
    runner.tune(a.codes, bs[0].codes)
    linears = [functools.partial(torch.nn.functional.linear, weight=copy) for copy in weights]
    forms = {
        "bf16": functools.partial(timer, linears),
        "ttfuse": functools.partial(timer, [ours(b, algo=0) for b in bs], codes),
        "tuned": functools.partial(timer, [ours(b) for b in bs], codes),
    }
    if _has_scaled_mm(format, device):
        forms["scaled_mm"] = functools.partial(timer, [functools.partial(_scaled_mm, a, b, dtype) for b in bs], codes)
    row |= in_turn(forms) if device == "cuda" else {name: timing() for name, timing in forms.items()}
    tuned = float(row["tuned"])
    exact = a.dequantize()[:_CHECKED_ROWS].double() @ bs[0].dequantize().double().T
    accuracy.check("ttfuse", f"{m} x {n} x {k}", ours(bs[0])(a.codes)[:_CHECKED_ROWS], exact)
    return row | {f"{peer}/tuned": float(row[peer]) / max(tuned, 0.01) for peer in ("bf16", "scaled_mm") if peer in row}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", choices=["fp8-e4m3", "nvfp4"], default="fp8-e4m3")
    parser.add_argument("--rows", type=int, nargs="+", help="by default 1 to 8192 on cuda and 1 to 512 on cpu")
    parser.add_argument("--weights", nargs="+", default=["768x3072", "4096x4096", "14336x4096"], metavar="NxK")
    options = parse_and_set_up(parser)
    row_counts = options.rows or [1, 4, 16, 64, 512, *([2048, 8192] if options.device == "cuda" else [])]
    print_line(COLUMNS)
    rows = []
    for size in options.weights:
        weight = torch.randn([int(side) for side in size.split("x")], device=options.device).bfloat16() / 64
        for m in row_counts:
            rows.append(measure(m, weight, options.format, options.dtype))
            print_line(COLUMNS, rows[-1])
    for column in COLUMNS[-2:]:
        if ratios := [float(row[column]) for row in rows if column in row]:
            print(f"{column}: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")
    accuracy.exit_if_wrong()


if __name__ == "__main__":
    main()
