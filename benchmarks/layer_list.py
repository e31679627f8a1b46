"""Reads a list of layers, as a spreadsheet saves it."""

import csv
import itertools
import re
import unicodedata
from pathlib import Path

Sizes = tuple[int, ...]
Row = tuple[str, Sizes, Sizes, Sizes, Sizes]

_COLUMNS = ("layer", "in_modes", "out_modes", "bonds", "tokens")


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """Its line number, separator and titles. Lines above it are taken for a caption."""
    for (number, line), separator in itertools.product(enumerate(lines, 1), ",;\t"):
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        titles = ["_".join(cell.lower().split()) for cell in cells]
        if all(titles.count(column) == 1 for column in _COLUMNS):
            return number, separator, titles
    raise ValueError(f"no line names the columns, expected each of {', '.join(_COLUMNS)} once")


def _sizes(column: str, text: str) -> Sizes:
    items = re.findall("[^ xX\N{MULTIPLICATION SIGN}]+", text.strip())
    # A comma or a leading zero may come from a separator of thousands, so neither is taken.
    if not all(re.fullmatch(r"[1-9][0-9]*(\.0)?", item) for item in items):
        raise ValueError(f"{column} is {text!r}, expected positive integers such as 8x8x64 or 1 16 4096")
    return tuple(int(item.removesuffix(".0")) for item in items)


def _row(titles: list[str], cells: list[str]) -> Row:
    if len(cells) <= max(map(titles.index, _COLUMNS)) or "".join(cells[len(titles) :]).strip():
        raise ValueError(f"it has {len(cells)} cells, expected {len(titles)}, one for each column")
    texts = dict(zip(titles, cells, strict=False))
    name = unicodedata.normalize("NFC", " ".join(texts["layer"].split()))
    # A name is printed, and written to a CSV file, where a spreadsheet would take these for the start of a formula.
    if not name or not name.isprintable() or name[0] in "=+-@":
        raise ValueError(f"layer is {name!r}, expected a printable name that starts with none of = + - @")
    in_modes, out_modes, bonds, tokens = (_sizes(column, texts[column]) for column in _COLUMNS[1:])
    if not len(in_modes) == len(out_modes) == len(bonds) + 1 > 1:
        found = f"{len(in_modes)} in_modes, {len(out_modes)} out_modes and {len(bonds)} bonds"
        raise ValueError(f"it has {found}, expected two or more modes a side and one bond fewer")
    return name, in_modes, out_modes, bonds, tokens


def read_layer_list(path: Path) -> list[Row]:
    """Each row's name, input modes, output modes, bonds and token counts. The file is UTF-8."""
    with path.open(encoding="utf-8-sig") as file:
        lines = file.readlines()
    header_line, separator, titles = _find_header(lines)
    reader = csv.reader(lines[header_line:], delimiter=separator, skipinitialspace=True)
    try:
        rows = [_row(titles, cells) for cells in reader if "".join(cells).strip()]
    except (ValueError, csv.Error) as error:
        raise ValueError(f"line {header_line + reader.line_num}: {error}") from None
    if not rows:
        raise ValueError("it has no row below the header")
    return rows
