"""Reading tables as people save them, and writing tables that are safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from vrqa.errors import VrqaError
from vrqa.storage import atomic

MAX_ROWS = 1_000_000
MAX_BYTES = 256 * 2**20
HEADER_SEARCH_ROWS = 50
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TEXT_COLUMNS = ("item", "path", "source", "category", "subset", "method", "session", "after", "role", "undefined")
FORMULA_START = r"('*[=+\-@\t\r])"


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().lower())


def read_sheet(path: Path, required: Sequence[str], aliases: Mapping[str, str] | None = None) -> pd.DataFrame:
    """A CSV file or workbook as stripped text, indexed by row number, with lower-case column names.

    The header is the first row that holds all `required` names, which also settles the separator or sheet.
    """
    if path.stat().st_size > MAX_BYTES:
        raise VrqaError(f"{path}: past the limit of {MAX_BYTES // 2**20} MiB for a table")
    try:
        for rows in _readings(path):
            numbered = enumerate(rows, start=1)
            for _, cells in islice(numbered, HEADER_SEARCH_ROWS):
                header = [_column_name(cell) for cell in cells]
                header = [name if (alias := (aliases or {}).get(name, name)) in header else alias for name in header]
                if set(required) <= set(header):
                    table = _body(path, header, numbered)
                    table.attrs["header"] = [_column_name(cell) for cell in cells]
                    return table
    except UnicodeDecodeError as error:
        raise VrqaError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8' or as .xlsx") from error
    except csv.Error as error:
        raise VrqaError(f"{path}: not a readable table ({error})") from error
    raise VrqaError(f"{path}: found no header row with the columns {' and '.join(required)}")


def _readings(path: Path) -> Iterator[Iterable[list[str]]]:
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        from python_calamine import CalamineError

        try:
            sheets = pd.read_excel(path, None, header=None, dtype=str, keep_default_na=False, engine="calamine")
        except CalamineError as error:
            raise VrqaError(f"{path}: not a readable workbook ({error})") from error
        yield from (sheet.fillna("").to_numpy().tolist() for sheet in sheets.values())
    else:
        text = path.read_text(encoding="utf-8-sig")
        for separator in ",;\t|":
            yield csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _body(path: Path, header: list[str], numbered: Iterator[tuple[int, list[str]]]) -> pd.DataFrame:
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise VrqaError(f"{path}: more than one column is named {', '.join(sorted(repeated))}")
    width = max(index for index, name in enumerate(header) if name) + 1
    rows = {}
    for number, raw in numbered:
        cells = [cell.strip() for cell in raw]
        if any(cells[len(header) :]):
            raise VrqaError(f"{path}: row {number} has more cells than the header; quote values that hold a comma")
        if any(cells) and [_column_name(cell) for cell in cells[:width]] != header[:width]:
            rows[number] = (cells + [""] * width)[:width]
        if len(rows) > MAX_ROWS:
            raise VrqaError(f"{path}: past the limit of {MAX_ROWS:,} rows")
    if not rows:
        raise VrqaError(f"{path}: no rows under the header")
    table = pd.DataFrame.from_dict(rows, orient="index", columns=header[:width])
    return _unescaped(table.loc[:, table.columns != ""])


def to_numbers(cells: pd.Series) -> pd.Series:
    """Finite numbers, with a decimal point or comma. Anything else is NaN, for the caller to report."""
    text = cells.str.normalize("NFKC").str.replace("−", "-").str.replace(r"^'|[\s°]+$", "", regex=True)
    if not text.str.contains(".", regex=False).any():
        text = text.str.replace(",", ".")
    else:  # among decimal points, 1,234 could be a thousand
        text = text.str.replace(r",(?!\d{3}$)", ".", regex=True)
    numbers = pd.to_numeric(text, errors="coerce").astype(float)
    return numbers.where(np.isfinite(numbers))


def _replace_in_text(table: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    text = [name for name in TEXT_COLUMNS if name in table and pd.api.types.is_string_dtype(table[name])]
    return table.assign(**{name: table[name].str.replace(pattern, replacement, regex=True) for name in text})


def _unescaped(table: pd.DataFrame) -> pd.DataFrame:
    return _replace_in_text(table, f"^'{FORMULA_START}", r"\1")


def csv_text(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, which our readers remove."""
    return _replace_in_text(table, f"^{FORMULA_START}", r"'\1").to_csv(index=False, lineterminator="\n")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(csv_text(table).encode())


def read_csv(path: Path) -> pd.DataFrame:
    """A file of `write_csv`. Names such as 007 and NA stay text."""
    as_text = dict.fromkeys(TEXT_COLUMNS, str)
    try:
        table = pd.read_csv(path, dtype=as_text, keep_default_na=False, na_values=[""])
    except ValueError as error:
        raise VrqaError(f"{path} is damaged: {error}") from error
    return _unescaped(table.fillna({name: "" for name in TEXT_COLUMNS if name in table}))
