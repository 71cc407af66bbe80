"""What a workbook's XML says and Calamine does not: a sheet's size, its cells' formats, and formulas with no value."""

import re
import zipfile
from collections.abc import Iterator
from functools import cached_property, reduce
from posixpath import join, normpath
from xml.etree import ElementTree

# This matches the start of a cell, with any namespace prefix, and captures its column and row.
_CELL = rb'<(?:\w+:)?c(?=\s)(?=[^>]*\sr="([A-Z]+)(\d+)")'
_HAS_CONTENT = rb"[^>]*(?<!/)>\s*<(?!/)"
_UNSAVED_FORMULA = (
    rb'(?![^>]*t="str")[^>]*>\s*<(?:\w+:)?f(?:[^>]*/>|[^>]*>[^<]*</[\w:]+>)\s*(?:<[\w:]+\s*/>|<[\w:]+></[\w:]+>)?\s*</'
)
# These built-in formats are not listed in the file.
_PER_CENT = {"9": "0%", "10": "0.00%"}


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)


class Markup:
    """The XML inside an xlsx archive."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive

    def _elements(self, part: str, path: str) -> list[dict[str, str]]:
        """Return the attributes, without namespaces, of each element at `path` in one file of the archive."""
        elements = ElementTree.fromstring(self.archive.read(part)).iterfind(path)
        return [{name.rpartition("}")[2]: value for name, value in element.items()} for element in elements]

    @cached_property
    def _sheet_paths(self) -> dict[str, str]:
        relationships = self._elements("xl/_rels/workbook.xml.rels", "*")
        targets = {relationship["Id"]: relationship["Target"] for relationship in relationships}
        sheets = self._elements("xl/workbook.xml", "{*}sheets/*")
        return {sheet["name"]: normpath(join("/xl", targets[sheet["id"]]))[1:] for sheet in sheets}

    @cached_property
    def _meaningful_formats(self) -> dict[bytes, str]:
        """The number formats that change what a cell means (per cent, and leading zeros), by style number."""
        part = "xl/styles.xml"
        if part not in self.archive.namelist():
            return {}
        custom = self._elements(part, "{*}numFmts/*")
        codes = _PER_CENT | {number_format["numFmtId"]: number_format["formatCode"] for number_format in custom}
        styles = (codes.get(style.get("numFmtId", ""), "") for style in self._elements(part, "{*}cellXfs/*"))
        # Text in quotes or after a backslash is shown as it is, and scales nothing.
        bare = (re.sub(r'"[^"]*"|[\\_*].', " ", code) for code in styles)
        return {b"%d" % style: code for style, code in enumerate(bare) if re.search(r"%|^00+$", code)}

    def _matches(self, sheet: str, rest_of_cell: bytes) -> Iterator[tuple[bytes, ...]]:
        return (
            match.groups() for match in re.finditer(_CELL + rest_of_cell, self.archive.read(self._sheet_paths[sheet]))
        )

    def extent(self, sheet: str) -> tuple[int, int]:
        """The last row and the last column that hold anything."""
        rows = set()
        columns = set()
        for column, row in self._matches(sheet, _HAS_CONTENT):
            rows.add(row)
            columns.add(column)
        return max(map(int, rows), default=0), max(map(_column_number, columns), default=0)

    def formatted(self, sheet: str) -> Iterator[tuple[int, int, str]]:
        """The row and column, from 0, and the number format, of each cell whose format changes what it says."""
        if formats := self._meaningful_formats:
            for column, row, style in self._matches(sheet, rb'[^>]*\ss="(%s)"' % b"|".join(formats)):
                yield int(row) - 1, _column_number(column) - 1, formats[style]

    def unsaved_formulas(self, sheet: str) -> list[str]:
        return [(column + row).decode() for column, row in self._matches(sheet, _UNSAVED_FORMULA)]
