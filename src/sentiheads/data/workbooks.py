"""Reads Excel workbooks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from openpyxl import Workbook
from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from ..arguments import ReadArguments
from ..configuration.errors import InvalidInputError, wrap_library_errors
from .columns import format_columns
from .grids import Cells, build_grid_table, sample_grid
from .table import Table


class _WorkbookReader(ExcelReader):
    def read_strings(self) -> None:
        # The stock method deletes `x005F_`, after which a literal `_x000D_` cannot be told from an escaped one.
        if (part := self.package.find(SHARED_STRINGS)) is not None:
            with self.archive.open(part.PartName[1:]) as file:
                for _, node in iterparse(file):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        self.shared_strings.append(Text.from_tree(node).content)
                        node.clear()


def _unescape_cell(cell: object) -> object:
    """Resolves escapes such as `_x000D_`. An emoji may be escaped as a surrogate pair."""
    if not isinstance(cell, str) or "_x" not in cell:
        return cell
    return unescape(cell).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


@contextmanager
def _open_workbook(path: Path) -> Iterator[Workbook]:
    with wrap_library_errors(f"{path} is not an Excel workbook, or is damaged or password-protected"):
        reader = _WorkbookReader(path, read_only=True, data_only=True)
        with reader.archive:
            reader.read()
            yield reader.wb


def _iter_sheet(path: Path, name: str) -> Iterator[tuple[int, Cells]]:
    with _open_workbook(path) as workbook:
        workbook[name].reset_dimensions()  # some programs record a size that would cut rows off
        for number, cells in enumerate(workbook[name].iter_rows(values_only=True), start=1):
            yield number, [_unescape_cell(cell) for cell in cells]


def read_workbook(path: Path, arguments: ReadArguments) -> Table:
    with _open_workbook(path) as workbook:
        is_visible = {sheet.title: sheet.sheet_state == "visible" for sheet in workbook.worksheets}
    if arguments.sheet is None:
        sheets = [name for name in is_visible if is_visible[name] and sample_grid(partial(_iter_sheet, path, name))]
        sheets = sheets or [*is_visible][:1]
    else:
        sheets = [name for name in is_visible if name.casefold() == arguments.sheet.casefold()]
    if len(sheets) != 1:
        raise InvalidInputError(f"{path} has the sheets {format_columns(list(is_visible))}. Name one with --sheet.")
    table = build_grid_table(str(path), partial(_iter_sheet, path, sheets[0]), arguments)
    return replace(table, unit="row", supported_arguments=table.supported_arguments | {"sheet"})
