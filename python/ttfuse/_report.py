"""What compression did to a model, as a table, JSON and a plot."""

import json
import os
import timeit
from dataclasses import asdict, dataclass, field

import torch
from torch import nn

from ttfuse._composite import slice_cores
from ttfuse._decompose import Decomposition
from ttfuse._dense import weight_of
from ttfuse._layer import TTLinear
from ttfuse._module import TTModule

_TIMED_CALLS = 5


@dataclass
class LayerReport:
    name: str
    dense_parameters: int
    parameters: int
    error: float
    reason: str
    """Why it stayed dense. Empty if it was replaced."""
    in_modes: tuple[int, ...] = ()
    out_modes: tuple[int, ...] = ()
    bonds: tuple[int, ...] = ()
    us: float | None = None
    dense_us: float | None = None

    def _row(self) -> list[str]:
        if self.reason:
            return [self.name, f"dense: {self.reason}", "", "", "", ""]
        inputs, outputs, bonds = ("x".join(map(str, sizes)) for sizes in (self.in_modes, self.out_modes, self.bonds))
        figures = f"{self.error:.2g} {self.parameters / self.dense_parameters:.1%} {self.us:.1f} {self.dense_us:.1f}"
        return [self.name, f"{inputs} -> {outputs}, bonds {bonds}", *figures.split()]


@dataclass
class Loss:
    label: str
    size: float
    """The parameters that the report's layers used, as a share of dense."""
    loss: float


@torch.no_grad()
def _microseconds(layer: nn.Module, x: torch.Tensor) -> float:
    def calls() -> None:
        for _ in range(_TIMED_CALLS):
            layer(x)
        torch.get_device_module(x.device).synchronize(x.device)

    return 1e6 * min(timeit.repeat(calls, number=1, repeat=4)) / _TIMED_CALLS


def describe_layer(name: str, dense: nn.Module, layer: TTLinear | None, fit: Decomposition, tokens: int) -> LayerReport:
    weight = weight_of(dense)
    if layer is None:
        return LayerReport(name, weight.numel(), weight.numel(), 0, fit.reason)
    x = weight.new_ones(tokens, layer.in_features)
    parameters = sum(core.numel() for core in fit.cores)
    times = _microseconds(layer.freeze(), x), _microseconds(dense, x)
    return LayerReport(
        name, weight.numel(), parameters, fit.error, "", layer.in_modes, layer.out_modes, layer.bonds, *times
    )


@dataclass
class CompressionReport:
    """`str` gives the table."""

    layers: list[LayerReport]
    losses: list[Loss] = field(default_factory=list)

    def record(self, label: str, model: nn.Module, loss: float) -> None:
        """Adds a loss that you measured, with the size that the layers have in `model` at their default ranks."""
        used = 0
        for entry in self.layers:
            layer = model.get_submodule(entry.name)
            if isinstance(layer, TTModule):
                used += sum(core.numel() for core in slice_cores(layer._weights()[0], layer.default_rank))
            else:
                used += entry.dense_parameters
        self.losses.append(Loss(label, used / sum(entry.dense_parameters for entry in self.layers), float(loss)))

    def __str__(self) -> str:
        layers = [["layer", "result", "error", "of dense", "us", "dense us"], *(layer._row() for layer in self.layers)]
        losses = [[entry.label, f"{entry.size:.1%}", f"{entry.loss:.3f}"] for entry in self.losses]
        return _table(layers, 2) + ("\n\n" + _table([["model", "of dense", "loss"], *losses], 1) if losses else "")

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Each replaced layer's error, size and time, and the recorded losses against size. Needs matplotlib."""
        from matplotlib.figure import Figure

        layers = [layer for layer in self.layers if not layer.reason]
        figure = Figure(figsize=(11, 5.5 + len(layers) / 6), layout="constrained")
        grid = figure.add_gridspec(2, 3, height_ratios=[1 + len(layers) / 6, 4])
        bars = {
            "relative error": [layer.error for layer in layers],
            "size / dense": [layer.parameters / layer.dense_parameters for layer in layers],
            "time / dense": [(layer.us or 0) / (layer.dense_us or 1) for layer in layers],
        }
        for column, (title, values) in enumerate(bars.items()):
            axes = figure.add_subplot(grid[0, column], xlabel=title, yticks=[])
            axes.barh(range(len(layers)), values)
            axes.invert_yaxis()
            if column == 0:
                axes.set_yticks(range(len(layers)), [layer.name for layer in layers], fontsize=8, parse_math=False)
        axes = figure.add_subplot(grid[1, :], xlabel="size of these layers / dense", ylabel="loss")
        for entry in self.losses:
            axes.scatter(entry.size, entry.loss, label=f" {entry.label}".replace("$", r"\$"))
        if self.losses:
            axes.legend()
        figure.savefig(path)


def _table(rows: list[list[str]], text_columns: int) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layout = "  ".join(f"{{:{'<' if k < text_columns else '>'}{width}}}" for k, width in enumerate(widths))
    return "\n".join(layout.format(*row).rstrip() for row in rows)
