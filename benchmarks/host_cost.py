"""Times what an eager call on one token costs the host, beside nn.Linear."""

import argparse
import statistics
import time

import torch
from torch import Tensor, nn

import ttfuse
from cases import parse_and_set_up
from report import print_line

BURST = 50  # Far fewer launches than a GPU's queue holds, so that no call waits for the device.
ROUNDS = 200


def burst_us(layer: nn.Module, x: Tensor) -> float:
    if x.is_cuda:
        torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(BURST):
        layer(x)
    return (time.perf_counter() - start) * 1e6 / BURST


def main() -> None:
    options = parse_and_set_up(argparse.ArgumentParser(description=__doc__))
    # On the CPU the host does the arithmetic too, so only a tiny layer shows the cost of the call.
    modes, rank = ((8, 8, 64), 8) if options.device == "cuda" else ((2, 2, 4), 2)
    width = modes[0] * modes[1] * modes[2]
    placement = {"device": options.device, "dtype": options.dtype}
    x = torch.randn(1, width, **placement)

    columns = ["bias", "grad mode", "nn.Linear", "frozen", "unfrozen", "frozen/nn.Linear"]
    print_line(columns)
    for bias in (True, False):
        for mode in (torch.no_grad, torch.inference_mode):
            unfrozen = ttfuse.TTLinear(width, width, rank, modes, modes, bias, **placement)
            layers = [nn.Linear(width, width, bias, **placement), unfrozen.freeze(), unfrozen]
            with mode():
                rounds = [[burst_us(layer, x) for layer in layers] for _ in range(ROUNDS)]
            times = [statistics.median(bursts) for bursts in zip(*rounds, strict=True)]
            cells = [bias, mode.__name__.removesuffix("_mode"), *times, times[1] / times[0]]
            print_line(columns, dict(zip(columns, cells, strict=True)))


if __name__ == "__main__":
    main()
