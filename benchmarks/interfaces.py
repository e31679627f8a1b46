"""Times the same layers through each interface, beside nn.Linear, from tiny inputs to huge ones."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

import plugin_host
import ttfuse
from accuracy import check, exact_result, exit_if_wrong
from cases import COMMAND, Layer, parse_and_set_up, read_layers
from report import Row, print_line
from timing import Form, eager_us, elapsed_ms

HERE = Path(__file__).parent
MOST_DENSE_ELEMENTS = 2**28
COLUMNS = ["layer", "tokens", "nn.Linear", "C++", "C", "plugin", "frozen", "compiled", "unfrozen"]
COLUMNS += ["nn.Linear, grad", "unfrozen, grad", "freeze ms", "run ms"]


def time_native(layer: ttfuse.TTLinear, x: Tensor) -> Row:
    """A call from C++, from C and of the plugin, if that is built, and a whole process of `ttfuse run`."""
    device = x.device.type
    with tempfile.TemporaryDirectory() as folder:
        save_file({**layer.state_dict(), "x": x}, Path(folder, "file"))

        def output_of(command: str, *options: str) -> bytes:
            return subprocess.check_output(
                [COMMAND, command, "file", "--device", device, "--json", *options], cwd=folder
            )

        times: Row = {
            "C++": json.loads(output_of("bench", f"--tokens={len(x)}"))["results"][0]["us"],
            "C": float(subprocess.check_output([COMMAND.with_name("c_call"), device, "file"], cwd=folder)),
            "run ms": min(elapsed_ms(lambda: output_of("run", "--input=file", "--output=y")) for _ in range(3)),
        }
    if plugin_host.HOST.exists():
        [(times["plugin"], _)] = plugin_host.race(layer, [x], device, workspace_bytes=2**28)
    return times


def measure(layer: Layer, options: argparse.Namespace) -> None:
    place = {"device": options.device, "dtype": options.dtype}
    cores = layer.random_cores(**place)
    unfrozen = ttfuse.TTLinear.from_cores(cores)
    freeze_ms = elapsed_ms(unfrozen.freeze)  # The first for a shape, which also chooses the packs.
    frozen = unfrozen.freeze()
    torch.compiler.reset()
    forms: dict[str, Form] = {"frozen": frozen, "compiled": torch.compile(frozen), "unfrozen": unfrozen}
    has_dense = layer.in_features * layer.out_features <= MOST_DENSE_ELEMENTS
    dense = nn.Linear(layer.in_features, layer.out_features, bias=False, **place) if has_dense else None
    for tokens in layer.tokens:
        x = torch.randn(tokens, layer.in_features, **place)
        exact = exact_result(layer, cores, x)
        times = {"freeze ms": freeze_ms}
        for name, form in forms.items():
            check(f"ttfuse {name}", f"{layer.name}, {tokens} tokens", form(x), exact)
            times[name] = eager_us(form, x)
        if dense is not None:
            times["nn.Linear"] = eager_us(dense, x)
        with torch.enable_grad():
            times["unfrozen, grad"] = eager_us(unfrozen, x)
            if dense is not None:
                times["nn.Linear, grad"] = eager_us(dense, x)
        print_line(COLUMNS, {"layer": layer.name, "tokens": tokens, **times, **time_native(unfrozen, x)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=Path, default=HERE / "widths.csv", metavar="FILE")
    options = parse_and_set_up(parser)
    print_line(COLUMNS)
    for layer in read_layers(options.layers):
        measure(layer, options)
    exit_if_wrong()


if __name__ == "__main__":
    main()
