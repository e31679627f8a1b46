"""TT-SVD at fixed ranks beside TensorLy's tensor_train_matrix: the error of each, and its time."""

import argparse
import math
import time

import torch
from tensorly.decomposition import tensor_train_matrix
from torch import Tensor, nn

import ttfuse

CASES = ["64x64:16", "64x64:256", "16x16x16:16", "16x16x16:128", "8x8x8x8:32", "4x4x4x4x4x4:16"]


def decaying_matrix(modes: list[int], rank: int) -> Tensor:
    """A train of twice the rank whose bonds decay, under noise. On noise alone, every method does as badly."""
    width = math.prod(modes)
    layer = ttfuse.TTLinear(width, width, 2 * rank, modes, modes).requires_grad_(False)
    for core in layer.cores:
        core /= torch.arange(1, core.shape[3] + 1) ** 0.75
    weight = layer.to_dense()
    return weight + 0.05 * weight.std() * torch.randn_like(weight)


def error_of(layer: ttfuse.TTLinear, weight: Tensor) -> float:
    return float((layer.to_dense().detach() - weight).double().norm() / weight.double().norm())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help="each as MODES:RANK")
    parser.add_argument("--noise", action="store_true", help="on random values, in place of a train under noise")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with OMP_NUM_THREADS=1")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    print(f"{'modes:rank':16}  {'error':>8}  {'TensorLy':>8}  {'ratio':>6}  {'s':>6}  {'TensorLy':>8}  {'ratio':>6}")
    for case in options.cases:
        torch.manual_seed(0)
        *modes, rank = map(int, case.replace(":", "x").split("x"))
        width = math.prod(modes)
        weight = torch.randn(width, width) if options.noise else decaying_matrix(modes, rank)
        linear = nn.Linear(width, width, bias=False, device="meta")
        linear.weight = nn.Parameter(weight)

        start = clock()
        ours = ttfuse.TTLinear.from_linear(linear, rank, modes, modes)
        middle = clock()
        factors = tensor_train_matrix(weight.numpy().reshape(modes + modes), [1, *ours.bonds, 1]).factors
        our_time, their_time = middle - start, clock() - middle

        theirs = ttfuse.TTLinear.from_cores([torch.tensor(factor) for factor in factors])
        our_error, their_error = error_of(ours, weight), error_of(theirs, weight)
        errors = f"{our_error:8.5f}  {their_error:8.5f}  {our_error / their_error:6.4f}"
        print(f"{case:16}  {errors}  {our_time:6.2f}  {their_time:8.2f}  {our_time / their_time:6.3f}", flush=True)


if __name__ == "__main__":
    main()
