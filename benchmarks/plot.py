"""Draws the README's plot from a table that run.py wrote: each form's speed over dense, by token count."""

import argparse
import csv
import statistics
from pathlib import Path

from matplotlib.figure import Figure

HERE = Path(__file__).parent
FORMS = {
    "two_gemms": ("TT as two cuBLAS GEMMs", "#c9c9c9"),
    "rebuild_gemm": ("form W, then one GEMM", "#a0a0a0"),
    "best_tt_peer": ("the better of those for each layer", "#666666"),
    "ttfuse": ("ttfuse, frozen", "#1f6fd0"),
}
BAR_WIDTH = 0.85 / len(FORMS)


def speeds_over_dense(rows: list[dict[str, str]], form: str) -> dict[str, float]:
    """The geometric mean for each token count."""
    ratios: dict[str, list[float]] = {}
    for row in rows:
        ratios.setdefault(row["tokens"], []).append(float(row["dense"]) / float(row[form]))
    return {tokens: statistics.geometric_mean(values) for tokens, values in ratios.items()}


def draw(rows: list[dict[str, str]], title: str) -> Figure:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.axhline(1, color="black", linewidth=0.8, linestyle="--", label="dense cuBLAS", zorder=0)
    for k, (form, (label, colour)) in enumerate(FORMS.items()):
        speeds = speeds_over_dense(rows, form)
        places = [group + (k - (len(FORMS) - 1) / 2) * BAR_WIDTH for group in range(len(speeds))]
        bars = axes.bar(places, list(speeds.values()), BAR_WIDTH, label=label, color=colour)
        axes.bar_label(bars, fmt="%.1f", fontsize=8, padding=2, bbox={"color": "white", "pad": 0})
    axes.set_xticks(range(len(speeds)), speeds)
    layers = len({(row["layer"], row["bonds"]) for row in rows})
    axes.set(title=f"{title}: geometric mean of {layers} layers", xlabel="tokens", ylabel="speed over dense")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=9)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", type=Path, default=HERE / "results/h100-bf16.csv")
    parser.add_argument("--title", default="H100, BF16")
    parser.add_argument("--output", type=Path, default=HERE.parent / "docs/speed.png")
    options = parser.parse_args()
    rows = list(csv.DictReader(options.table.read_text().splitlines()))
    draw(rows, options.title).savefig(options.output, dpi=100, metadata={"Software": None})


if __name__ == "__main__":
    main()
