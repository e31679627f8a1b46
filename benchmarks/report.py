"""Tables of measurements."""

import statistics
from collections.abc import Iterable, Mapping, Sequence

Row = dict[str, str | int | float]

_LABEL_WIDTHS = {"layer": 20, "bonds": 15, "cases of": 20}


def print_line(columns: Sequence[str], row: Mapping[str, object] | None = None) -> None:
    """One line of a table, or with no row its heading."""
    cells = []
    for column in columns:
        value = column if row is None else row.get(column, "")
        text = f"{value:.2f}" if isinstance(value, float) else str(value)
        cells.append(text.ljust(_LABEL_WIDTHS[column]) if column in _LABEL_WIDTHS else text.rjust(max(9, len(column))))
    print(" ".join(cells), flush=True)


def _summary(label: str, rows: Sequence[Row]) -> Row:
    def ratios(above: str, below: str) -> list[float]:
        # A GPU time is a difference of two, which noise can push to zero or below.
        return [max(float(row[above]), 0.01) / max(float(row[below]), 0.01) for row in rows]

    summary: Row = {"cases of": label, "count": len(rows)}
    for above, below in [
        ("best_tt_peer", "ttfuse"),
        ("dense", "ttfuse"),
        ("tensorly_torch", "ttfuse"),
        ("tensorly_torch", "ttfuse_unfrozen"),
        ("ttfuse_unfrozen", "ttfuse"),
        ("ttfuse", "tuned"),
        ("ttfuse", "floor"),
    ]:
        if all(above in row and below in row for row in rows):
            summary[f"{above}/{below}"] = statistics.geometric_mean(ratios(above, below))
    summary["worst peer/ttfuse"] = min(ratios("best_tt_peer", "ttfuse"))
    if "peak_share" in rows[0]:
        summary["peak_share"] = statistics.geometric_mean(float(row["peak_share"]) for row in rows)
    return summary


def print_means(rows: Sequence[Row]) -> None:
    def groups(column: str, label: str) -> Iterable[Row]:
        for value in dict.fromkeys(row[column] for row in rows):
            yield _summary(label.format(value), [row for row in rows if row[column] == value])

    summaries = [*groups("layer", "{}"), *groups("tokens", "{} tokens"), _summary("all", rows)]
    columns = list(dict.fromkeys(column for summary in summaries for column in summary))
    print("\nGeometric means")
    for line in [None, *summaries]:
        print_line(columns, line)
