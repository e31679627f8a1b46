"""Times the same layers on the CPU through each interface, beside nn.Linear, from tiny inputs to huge ones."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

import ttfuse
from accuracy import check, exact_result, exit_if_wrong
from cases import COMMAND, Layer, parse_and_set_up, read_layers
from report import Row, print_line
from timing import Form, Timer, elapsed_ms

HERE = Path(__file__).parent
MOST_DENSE_ELEMENTS = 2**28
COLUMNS = ["layer", "tokens", "nn.Linear", "C++", "frozen", "compiled", "unfrozen", "frozen/nn.Linear"]
COLUMNS += ["freeze ms", "run ms"]


def time_command_line(module: nn.Module, x: torch.Tensor, threads: int) -> Row:
    """A call from C++, by `ttfuse bench`, and a whole process of `ttfuse run`."""
    with tempfile.TemporaryDirectory() as folder:
        save_file({**module.state_dict(), "x": x}, Path(folder, "file"))

        def output_of(command: str, *options: str) -> bytes:
            line = [command, "file", "--device=cpu", f"--threads={threads}", "--json", *options]
            return subprocess.check_output([COMMAND, *line], cwd=folder)

        return {
            "C++": json.loads(output_of("bench", f"--tokens={len(x)}"))["results"][0]["us"],
            "run ms": min(elapsed_ms(lambda: output_of("run", "--input=file", "--output=y")) for _ in range(3)),
        }


def measure(layer: Layer, options: argparse.Namespace) -> None:
    cores = layer.random_cores("cpu", options.dtype)
    unfrozen = ttfuse.TTLinear.from_cores(cores)
    freeze_ms = elapsed_ms(unfrozen.freeze)  # The first for a shape, which also chooses the packs.
    frozen = unfrozen.freeze()
    torch.compiler.reset()
    forms: dict[str, Form] = {"frozen": frozen, "compiled": torch.compile(frozen), "unfrozen": unfrozen}
    has_dense = layer.in_features * layer.out_features <= MOST_DENSE_ELEMENTS
    dense = nn.Linear(layer.in_features, layer.out_features, bias=False, dtype=options.dtype) if has_dense else None
    for tokens in layer.tokens:
        timer = Timer(tokens, layer.in_features, "cpu", options.dtype)
        x = timer.inputs[0]
        exact = exact_result(layer, cores, x)
        times = {"freeze ms": freeze_ms}
        for name, form in forms.items():
            check(f"ttfuse {name}", f"{layer.name}, {tokens} tokens", form(x), exact)
            times[name] = timer([form])
        if dense is not None:
            times["nn.Linear"] = timer([dense])
            times["frozen/nn.Linear"] = times["frozen"] / times["nn.Linear"]
        labels = {"layer": layer.name, "tokens": tokens}
        print_line(COLUMNS, {**labels, **times, **time_command_line(unfrozen, x, options.threads)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=Path, default=HERE / "widths.csv", metavar="FILE")
    options = parse_and_set_up(parser)
    if options.device != "cpu":
        parser.error("only --device cpu is timed here; run.py and host_cost.py time a GPU")
    print_line(COLUMNS)
    for layer in read_layers(options.layers):
        measure(layer, options)
    exit_if_wrong()


if __name__ == "__main__":
    main()
