"""Layers that multiply in FP8 or INT8, beside our own 16-bit kernels and a dense FP8 GEMM."""

import argparse
import functools
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import ttfuse
from cases import Layer, parse_and_set_up, read_layers
from report import Row, print_line
from timing import Form, Timer, in_turn

FORMATS = {"fp8": "fp8-e4m3", "int8": "int8"}
TOKENS = 4096
_LEAST_RANK = 8
_COPIES = 8
_CHECKED_ROWS = 256
_OUTLIER_CHANNELS = 8
_ERRORS = [f"{name} {kind}" for name in FORMATS for kind in ("normal", "outliers")]
# With "codes", x is already in the format.
_SPEED_UPS = [*(f"16-bit/{name}{x}" for x in ("", " codes") for name in FORMATS), "dense_fp8/fp8"]
COLUMNS = ["layer", "bonds", "of dense", "16-bit", *FORMATS, "dense_fp8", *_SPEED_UPS, *_ERRORS, "quantised"]


def relative(found: Tensor, expected: Tensor) -> float:
    return float((found - expected).norm() / expected.norm())


def over_dense(form: Form, weight: Tensor, x: Tensor, format: str) -> Iterator[tuple[str, float]]:
    """The form's error over that of a GEMM whose W and x are both in the format: on x, and on x with outliers."""
    outliers = x.clone()
    outliers[:, torch.randperm(x.shape[1])[:_OUTLIER_CHANNELS]] *= 100
    rounded_weight = ttfuse.quantize_matrix(weight, format).dequantize()
    for kind, given in [("normal", x), ("outliers", outliers)]:
        rows = given[:_CHECKED_ROWS]
        exact = rows.float() @ weight.T
        dense = ttfuse.quantize_matrix(rows, format).dequantize() @ rounded_weight.T
        yield kind, relative(form(given)[:_CHECKED_ROWS], exact) / relative(dense, exact)


def measure(layer: Layer, tokens: int, dtype: torch.dtype) -> Row:
    cores = layer.random_cores("cuda", dtype)
    module = ttfuse.TTLinear.from_cores(cores)
    weight = ttfuse.TTLinear.from_cores([core.float() for core in cores]).to_dense().contiguous()
    timer = Timer(tokens, layer.in_features, "cuda", dtype)
    frozen = {
        name: [module.freeze(compute=format) for _ in range(_COPIES)]
        for name, format in {"16-bit": None, **FORMATS}.items()
    }
    forms = {name: functools.partial(timer, copies) for name, copies in frozen.items()}
    for name, format in FORMATS.items():
        codes: list[Any] = [ttfuse.quantize_matrix(x, format) for x in timer.inputs]
        forms[f"{name} codes"] = functools.partial(timer, frozen[name], codes)
    if torch.cuda.get_device_capability() >= (8, 9):
        b = ttfuse.quantize_matrix(weight, "fp8-e4m3")
        dense = functools.partial(torch._scaled_mm, mat2=b.codes.T, scale_a=b.scale, scale_b=b.scale, out_dtype=dtype)
        forms["dense_fp8"] = functools.partial(timer, [dense], [x.to(torch.float8_e4m3fn) for x in timer.inputs])
    times = in_turn(forms)

    row: Row = {"layer": layer.name, "bonds": "x".join(map(str, layer.bonds)), **times}
    row["of dense"] = layer.cuts()[0].multiply_adds / weight.numel()
    for column in _SPEED_UPS:
        peer, name = column.split("/")
        if peer in times:
            row[column] = times[peer] / times[name]
    for name, format in FORMATS.items():
        row |= {f"{name} {kind}": ratio for kind, ratio in over_dense(frozen[name][0], weight, timer.inputs[0], format)}
    row["quantised"] = "+".join(name for name in FORMATS if "unquantised" not in frozen[name][0].plan(tokens))
    return row


def main_cases() -> list[Layer]:
    layers = read_layers(Path(__file__).with_name("layers.csv"))
    return [layer for layer in layers if layer.name.startswith(("attn", "mlp")) and max(layer.bonds) >= _LEAST_RANK]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=Path, help="by default the attn and mlp layers of rank 8 or more")
    parser.add_argument("--tokens", type=int, default=TOKENS)
    options = parse_and_set_up(parser)
    if options.device != "cuda" or options.dtype == torch.float32:
        parser.error("8-bit compute needs --device cuda and a 16-bit --dtype")
    print_line(COLUMNS)
    rows = []
    for layer in read_layers(options.layers) if options.layers else main_cases():
        rows.append(measure(layer, options.tokens, options.dtype))
        print_line(COLUMNS, rows[-1])
    for column in [*_SPEED_UPS, *_ERRORS]:
        if ratios := [float(row[column]) for row in rows if column in row]:
            mean = statistics.geometric_mean(ratios)
            print(f"{column}: geometric mean {mean:.2f}, from {min(ratios):.2f} to {max(ratios):.2f}")


if __name__ == "__main__":
    main()
