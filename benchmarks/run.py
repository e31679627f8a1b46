"""Times ttfuse beside every other way to run a TT layer, and checks each result."""

import argparse
import csv
import math
import os
import re
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

import peers
import ttfuse
from accuracy import check, exact_result, exit_if_wrong
from cases import Layer, parse_and_set_up, read_layers
from report import Row, print_line, print_means
from timing import Form, Timer, copies_for

HERE = Path(__file__).parent
SLOW_PEERS = ("dense_fp8", "einsum", "einsum_compiled", "tensorly_torch")
MOST_CPU_TOKENS = 256


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=Path, default=HERE / "layers.csv", metavar="FILE")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="layers to run")
    parser.add_argument(
        "--tokens", nargs="+", type=int, help=f"in place of the file's, of which the CPU runs up to {MOST_CPU_TOKENS}"
    )
    parser.add_argument("--quick", action="store_true", help="leave out FP8, the einsum forms and tensorly-torch")
    parser.add_argument("--also", nargs="+", choices=SLOW_PEERS, default=[], help="of those, for --quick to keep")
    parser.add_argument("--no-unfrozen", action="store_true", help="leave out the unfrozen layer")
    parser.add_argument("--no-workspace", action="store_true", help="give the frozen layer no workspace")
    parser.add_argument("--tuned", action="store_true", help="also time the frozen layer after ttfuse.tune")
    parser.add_argument("--output", type=Path, default=Path(os.devnull), metavar="CSV")
    parser.add_argument("--fma-peak", type=Path, default=HERE.parent / "build/bin/fma_peak", metavar="PROGRAM")
    options = parse_and_set_up(parser)
    layers = read_layers(options.layers)
    names = sorted({layer.name for layer in layers})
    if unknown := sorted(set(options.only or ()) - set(names)):
        parser.error(f"--only has {unknown}, expected some of {names}")
    options.layers = [layer for layer in layers if layer.name in (options.only or names)]
    for layer in options.layers if options.tuned else ():
        counts = options.tokens or layer.tokens
        if len({(count - 1).bit_length() for count in counts}) < len(counts):  # The later would start out tuned.
            parser.error(f"--tuned needs token counts that round up to different powers of two, got {counts}")
    return options


def slow_peers(options: argparse.Namespace) -> list[str]:
    on_gpu_only = () if options.device == "cuda" else ("dense_fp8", "einsum_compiled")
    return [name for name in SLOW_PEERS if (name in options.also or not options.quick) and name not in on_gpu_only]


def columns_for(options: argparse.Namespace) -> list[str]:
    return [
        *["layer", "bonds", "tokens", "dense"],
        *slow_peers(options),
        *["two_gemms", "rebuild_gemm", "best_tt_peer", "ttfuse"],
        *([] if options.no_unfrozen else ["ttfuse_unfrozen"]),
        *["speedup", "tactic"],
        *(["tuned", "tuned_tactic", "tuning_ms"] if options.tuned else []),
        *(["floor"] if options.device == "cuda" else ["gflops", "peak_share"]),
    ]


def h100_floor_us(layer: Layer, tokens: int, dtype: torch.dtype) -> float:
    """A launch, plus the longer of arithmetic at 780 TFLOP/s and the traffic of x and y at 2.9 TB/s."""
    traffic = tokens * (layer.in_features + layer.out_features) * dtype.itemsize
    return 1.5 + max(layer.flops(tokens) / 780e6, traffic / 2.9e6)


def fma_peak_gflops(program: Path, threads: int) -> float:
    output = subprocess.run([program, str(threads)], check=True, capture_output=True, text=True).stdout
    return float(output.split()[0])


def freeze(cores: Sequence[Tensor], options: argparse.Namespace) -> ttfuse.FrozenTTLinear:
    return ttfuse.FrozenTTLinear(cores, max_workspace_bytes=0 if options.no_workspace else None)


def ttfuse_forms(cores: Sequence[Tensor], options: argparse.Namespace) -> list[tuple[str, Form]]:
    unfrozen = [] if options.no_unfrozen else [("ttfuse_unfrozen", ttfuse.TTLinear.from_cores(cores))]
    return [("ttfuse", freeze(cores, options)), *unfrozen]


def measure_tuned(copies: Sequence[Form], frozen: ttfuse.FrozenTTLinear, timer: Timer) -> Row:
    """The copies have the shape of `frozen`, so they share its winner."""
    tokens, start = len(timer.inputs[0]), time.perf_counter()
    number = ttfuse.tune(frozen, [tokens])[0].tactic
    tuning_ms = 1e3 * (time.perf_counter() - start)
    return {
        "tuned": timer(copies),
        "tuned_tactic": f"{number}:{frozen.plan(tokens).split()[1]}",
        "tuning_ms": tuning_ms,
    }


def measure(layer: Layer, options: argparse.Namespace) -> Iterator[tuple[int, Row]]:
    device, dtype = options.device, options.dtype
    cores = layer.random_cores(device, dtype)
    copies = [
        peers.tt_peers(layer, cores, slow_peers(options)) + ttfuse_forms(cores, options)
        for _ in range(copies_for(device))
    ]
    weights = peers.dense_weights(layer, device, dtype)
    with_fp8 = "dense_fp8" in slow_peers(options) and layer.in_features % 16 == layer.out_features % 16 == 0
    fp8_forms = [peers.dense_fp8(weight) for weight in weights if with_fp8]
    frozen = freeze(cores, options)
    bonds = "x".join(map(str, layer.bonds))

    for tokens in options.tokens or [n for n in layer.tokens if device == "cuda" or n <= MOST_CPU_TOKENS]:
        timer = Timer(tokens, layer.in_features, device, dtype)
        x = timer.inputs[0].clone()  # Timing writes to its inputs.
        exact = exact_result(layer, cores, x)
        times: dict[str, float] = {}
        for k, (name, form) in enumerate(copies[0]):
            check(name, f"{layer.name} {bonds}, {tokens} tokens", form(x), exact)
            times[name] = min(times.get(name, math.inf), timer([forms[k][1] for forms in copies]))
        times["best_tt_peer"] = min(us for name, us in times.items() if not name.startswith("ttfuse"))
        times["dense"] = timer([peers.dense(weight) for weight in weights])
        if fp8_forms:
            times["dense_fp8"] = timer(fp8_forms, [x.to(torch.float8_e4m3fn) for x in timer.inputs])
        plan = dict(re.findall(r"^(\w+) +(\S+)", frozen.plan(tokens), re.MULTILINE))
        labels: Row = {"layer": layer.name, "bonds": bonds, "tokens": tokens, "tactic": plan["tactic"]}
        if device == "cpu":
            labels["gflops"] = min(layer.flops(tokens), float(plan["arithmetic"])) / times["ttfuse"] / 1e3
        if options.tuned:
            labels |= measure_tuned([dict(forms)["ttfuse"] for forms in copies], frozen, timer)
            check("ttfuse tuned", f"{layer.name} {bonds}, {tokens} tokens", frozen(x), exact)
        yield tokens, {**labels, **times, "speedup": times["best_tt_peer"] / times["ttfuse"]}


def main() -> None:
    options = parse_options()
    peak = None
    if options.device == "cpu":
        peak = fma_peak_gflops(options.fma_peak, options.threads)
        print(f"FMA peak: {peak:.1f} GFLOP/s")
    columns, rows = columns_for(options), []
    with options.output.open("w", buffering=1) as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        print_line(columns)
        for layer in options.layers:
            for tokens, row in measure(layer, options):
                if peak is None:
                    row["floor"] = h100_floor_us(layer, tokens, options.dtype)
                else:
                    row["peak_share"] = float(row["gflops"]) / peak
                print_line(columns, row)
                writer.writerow({k: round(v, 2) if isinstance(v, float) else v for k, v in row.items()})
                rows.append(row)
    print_means(rows)
    exit_if_wrong()


if __name__ == "__main__":
    main()
