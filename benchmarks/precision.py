"""Prints the table of docs/precision.md: the error, size and speed of each format."""

import argparse
import functools
import statistics
from pathlib import Path

import torch
from torch import Tensor

import compute
import ttfuse
from cases import ATTN, parse_and_set_up, read_layers
from report import Row
from timing import Timer, copies_for

FORMATS = ["fp8-e4m3", "fp8-e5m2", "int8", "nvfp4"]
_LAYER_TOKENS = 16
_GEMM_ROWS = (1, 256)


def _state(cores: list[Tensor]) -> dict[str, Tensor]:
    return {f"cores.{k}": core for k, core in enumerate(cores)}


def storage(states: list[dict[str, Tensor]], format: str) -> dict[str, str]:
    bits, errors = [], []
    for state in states:
        stored, by_layer = ttfuse.quantize(state, format)
        bits.append(8 * sum(t.nbytes for t in stored.values()) / sum(t.numel() for t in state.values()))
        errors.append(by_layer[""])
    return {
        "bits a value": f"{statistics.geometric_mean(bits):.2f}",
        "error of W": f"{statistics.geometric_mean(by_rank[max(by_rank)] for by_rank in errors):.4f}",
        "worst layer and rank": f"{max(max(by_rank.values()) for by_rank in errors):.4f}",
    }


def storage_over_dense(plain: ttfuse.TTLinear, loaded: ttfuse.TTLinear, format: str) -> dict[str, str]:
    weight = plain.to_dense().float()
    x = torch.randn(256, plain.in_features, device=weight.device).bfloat16()
    return {f"over dense, {kind}": f"{ratio:.2f}" for kind, ratio in compute.over_dense(loaded, weight, x, format)}


def compute_cells(rows: list[Row], name: str) -> dict[str, str]:
    speed_ups = [float(row[f"16-bit/{name}"]) for row in rows]
    return {
        "compute speed": f"{statistics.geometric_mean(speed_ups):.2f}x",
        "slowest and fastest": f"{min(speed_ups):.2f}x, {max(speed_ups):.2f}x",
        **{
            f"compute over dense, {kind}": f"{max(float(row[f'{name} {kind}']) for row in rows):.2f}"
            for kind in ("normal", "outliers")
        },
    }


def layer_us(layer: ttfuse.TTLinear, device: str) -> float:
    timer = Timer(_LAYER_TOKENS, layer.in_features, device, torch.bfloat16)
    return timer([layer.freeze() for _ in range(copies_for(device))])


def gemm_speed_up(weight: Tensor, rows: int, format: str) -> float:
    """Of quantising x and multiplying, over a BF16 linear."""
    runner, device = ttfuse.ScaledGemmRunner(), weight.device.type

    def scaled(x: Tensor, b: ttfuse.QuantizedMatrix) -> Tensor:
        a = ttfuse.quantize_matrix(x, format, check_finite=False)
        return runner.run_gemm(a.codes, b.codes, a.scale * b.scale, a.block_scales, b.block_scales)

    timer = Timer(rows, weight.shape[1], device, torch.bfloat16)
    weights = [weight.clone() for _ in range(copies_for(device))]
    dense_us = timer([functools.partial(torch.nn.functional.linear, weight=copy) for copy in weights])
    return dense_us / timer([functools.partial(scaled, b=ttfuse.quantize_matrix(copy, format)) for copy in weights])


def main() -> None:
    device = parse_and_set_up(argparse.ArgumentParser(description=__doc__)).device
    layers = read_layers(Path(__file__).with_name("layers.csv"))
    states = [_state(layer.random_cores("cpu", torch.bfloat16)) for layer in layers]
    plain = ttfuse.TTLinear.from_cores(cores := ATTN.random_cores(device, torch.bfloat16))
    loaded = ttfuse.TTLinear.from_cores(cores)
    table = {}
    for format in FORMATS:
        loaded.load_state_dict(ttfuse.quantize(plain, format).state_dict)
        table[format] = cells = storage(states, format) | storage_over_dense(plain, loaded, format)
        cells["layer speed"] = f"{layer_us(plain, device) / layer_us(loaded, device):.2f}x"
        for rows in _GEMM_ROWS:
            speed = "" if format == "int8" else f"{gemm_speed_up(plain.to_dense().contiguous(), rows, format):.2f}x"
            cells[f"GEMM speed, m = {rows}"] = speed
    if device == "cuda":
        cases = [compute.measure(layer, compute.TOKENS, torch.bfloat16) for layer in compute.main_cases()]
        for name, format in compute.FORMATS.items():
            table[format] |= compute_cells(cases, name)
    print("| |", " | ".join(f"`{format}`" for format in table), "|\n|---" + "|---" * len(table) + "|")
    for measure in table[FORMATS[0]]:
        print("|", " | ".join([measure, *(cells.get(measure, "") for cells in table.values())]), "|")


if __name__ == "__main__":
    main()
