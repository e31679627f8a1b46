"""The layers to measure, their random cores and their arithmetic."""

import argparse
import json
import math
import os
import subprocess
import sys
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

COMMAND = Path(__file__).resolve().parents[1] / "build/bin/ttfuse"


class Cut(NamedTuple):
    multiply_adds: int  # For one token.
    cores_on_left: int
    right_first: bool


@dataclass(frozen=True)
class Layer:
    name: str
    in_modes: tuple[int, ...]
    out_modes: tuple[int, ...]
    bonds: tuple[int, ...]
    tokens: tuple[int, ...] = ()

    @property
    def in_features(self) -> int:
        return math.prod(self.in_modes)

    @property
    def out_features(self) -> int:
        return math.prod(self.out_modes)

    def cuts(self) -> list[Cut]:
        """Every way to run the layer as two GEMMs, cheapest first."""
        cuts = []
        for k, bond in enumerate(self.bonds, 1):
            in_left, out_left = math.prod(self.in_modes[:k]), math.prod(self.out_modes[:k])
            in_right, out_right = self.in_features // in_left, self.out_features // out_left
            cuts.append(Cut(bond * in_left * out_right * (in_right + out_left), k, right_first=True))
            cuts.append(Cut(bond * out_left * in_right * (in_left + out_right), k, right_first=False))
        return sorted(cuts, key=lambda cut: cut.multiply_adds)

    def flops(self, tokens: int) -> int:
        """Of the cheapest cut, or of the dense layer if that is less."""
        return 2 * tokens * min(self.cuts()[0].multiply_adds, self.in_features * self.out_features)

    def random_cores(self, device: str, dtype: torch.dtype) -> list[Tensor]:
        shapes = zip((1, *self.bonds), self.out_modes, self.in_modes, (*self.bonds, 1), strict=True)
        return [(torch.randn(shape, device=device) / math.sqrt(shape[0] * shape[2])).to(dtype) for shape in shapes]


ATTN = Layer("attn", (8, 8, 64), (8, 8, 64), (16, 16))


def read_layers(path: Path) -> list[Layer]:
    """A table of shapes, as the command line reads it."""
    done = subprocess.run([COMMAND, "plan", "--shapes", path, "--device=cpu", "--json"], stdout=subprocess.PIPE)
    if done.returncode != 0:
        sys.exit(done.returncode)
    layers = [
        Layer(
            unicodedata.normalize("NFC", row["name"]),
            tuple(row["layer"]["in_modes"]),
            tuple(row["layer"]["out_modes"]),
            tuple(row["layer"]["bonds"]),
            tuple(plan["tokens"] for plan in row["plans"]),
        )
        for row in json.loads(done.stdout)["layers"]
    ]
    if dense := [layer.name for layer in layers if not layer.bonds]:
        sys.exit(f"{path}: {dense[0]} has one core, expected two or more")
    return layers


def parse_and_set_up(parser: argparse.ArgumentParser, unit: str = "microseconds") -> argparse.Namespace:
    """Adds the options that every benchmark has, applies them, and prints what is being measured."""
    parser.add_argument("--device", choices=["cuda", "cpu"], required=True)
    parser.add_argument(
        "--dtype", choices=["float32", "float16", "bfloat16"], help="by default bfloat16 on cuda and float32 on cpu"
    )
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="CPU threads, for every form")
    options = parser.parse_args()
    os.environ["TTFUSE_TUNING_CACHE"] = "off"  # Results must not depend on what the user has tuned.
    on_gpu = options.device == "cuda"
    options.dtype = getattr(torch, options.dtype or ("bfloat16" if on_gpu else "float32"))
    torch.set_num_threads(options.threads)
    os.environ["OMP_NUM_THREADS"] = str(options.threads)  # For the native programs.
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    chip = torch.cuda.get_device_name() if on_gpu else f"CPU, {options.threads} threads"
    print(f"{chip}, {options.dtype}, PyTorch {torch.__version__}; times are {unit} a call")
    return options
