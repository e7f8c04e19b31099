"""Parses CSV text and spreadsheet files into rows of text cells."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from python_calamine import CalamineWorkbook, SheetVisibleEnum

from ccd_integrations.errors import InputError
from ccd_integrations.lifecycle import limits
from ccd_integrations.text.files import guard_parse, read_archive
from ccd_integrations.text.numbers import SCIENTIFIC_NUMBER, expand_scientific_notation

SEPARATORS = ",;\t|"
SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")

type NumberedRow = tuple[int, list[str]]


def parse_csv(path: Path, text: str, separator: str, first_line: int = 1) -> Iterator[NumberedRow]:
    """Yield each non-blank row with the line on which it starts. `text` starts on `first_line` of `path`."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_PROMPT_CHARACTERS))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, list(map(_expand_number, cells))
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: invalid quoting ({error}).") from None


def read_sheets(path: Path) -> dict[str, list[NumberedRow]]:
    """Return the non-blank rows of each visible sheet."""
    with guard_parse(path, "a spreadsheet"):
        workbook = CalamineWorkbook.from_filelike(read_archive(path))
        return {
            sheet.name: _read_sheet(workbook, sheet.name, has_merged_cells=path.suffix.lower() != ".ods")
            for sheet in workbook.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible
        }


def _read_sheet(workbook: CalamineWorkbook, name: str, has_merged_cells: bool) -> list[NumberedRow]:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merged_cells)
    rows = [list(map(_format_cell, values)) for values in sheet.to_python(skip_empty_area=False)]
    for (top, column), (bottom, _) in sheet.merged_cell_ranges if has_merged_cells else ():
        for cells in rows[top + 1 : bottom + 1]:  # a merged cell's value applies to each of its rows
            cells[column : column + 1] = rows[top][column : column + 1]
    return [(number, cells) for number, cells in enumerate(rows, 1) if any(cells)]


def _format_cell(value: object) -> str:
    """A spreadsheet stores every number as a float, and displays 15 significant digits."""
    return _expand_number(f"{value:.15g}" if isinstance(value, float) else str(value).strip())


def _expand_number(cell: str) -> str:
    return expand_scientific_notation(cell) if SCIENTIFIC_NUMBER.fullmatch(cell.strip()) else cell
