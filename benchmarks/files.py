"""Times what reads and writes files, from a tiny file to huge ones, beside a copy made by the safetensors library."""

import argparse
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn

import ttfuse
from cases import COMMAND, Layer, parse_and_set_up
from report import print_line
from timing import elapsed_ms

# Each file has that many copies of a layer.
FILES = [
    (1, Layer("tiny", (4, 4), (2, 5), (2,))),
    (100, Layer("a model", (64, 64), (64, 64), (16,))),
    (10_000, Layer("many layers", (4, 4), (2, 5), (2,))),
    (1, Layer("one huge layer", (256, 256), (256, 256), (256,))),
]
GROUP = 100  # load_state_dict takes time in the square of a module's children.
COLUMNS = ["layer", "MB", "library copy", "inspect", "run", "import", "quantize"]
COLUMNS += ["py dequantize", "py import", "py quantize", "py load_model", "py freeze"]


def measure(count: int, layer: Layer, options: argparse.Namespace, folder: Path) -> None:
    file, x, output = folder / "model.safetensors", folder / "x", folder / "out.safetensors"
    cores = layer.random_cores("cpu", options.dtype)
    save_file(
        {f"{n // GROUP}.{n % GROUP}.cores.{k}": core.clone() for n in range(count) for k, core in enumerate(cores)},
        file,
    )
    save_file({"x": torch.ones(1, layer.in_features, dtype=options.dtype)}, x)

    def command(name: str, *words: object) -> Callable[[], object]:
        return lambda: subprocess.check_output([COMMAND, name, file, *map(str, words)])

    def dense_model() -> nn.Module:
        sizes = layer.in_features, layer.out_features
        layers = [nn.Linear(*sizes, bias=False, device="meta") for _ in range(count)]
        return nn.ModuleList(nn.ModuleList(layers[n : n + GROUP]) for n in range(0, count, GROUP))

    models: list[nn.Module] = []
    actions: dict[str, Callable[[], object]] = {
        "library copy": lambda: save_file(load_file(file), output),
        "inspect": command("inspect"),
        "run": command("run", "--layer=0.0", "--input", x, "--output", output, "--device", options.device),
        "import": command("import", "--from=torchtt", "--output", output),
        "quantize": command("quantize", "--format=int8", "--output", output),
        "py dequantize": lambda: ttfuse.dequantize(load_file(output)),
        "py import": lambda: ttfuse.import_checkpoint(file, "torchtt"),
        "py quantize": lambda: ttfuse.quantize(file, "int8"),
        "py load_model": lambda: models.append(ttfuse.load_model(dense_model, file, options.device)),
        "py freeze": lambda: ttfuse.freeze_model(models.pop()),
    }
    megabytes = file.stat().st_size / 1e6
    times = {name: min(elapsed_ms(action) for _ in range(2)) for name, action in actions.items()}
    print_line(COLUMNS, {"layer": layer.name, "MB": megabytes, **times})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    options = parse_and_set_up(parser, unit="milliseconds")
    print_line(COLUMNS)
    for count, layer in FILES:
        with tempfile.TemporaryDirectory() as folder:
            measure(count, layer, options, Path(folder))


if __name__ == "__main__":
    main()
