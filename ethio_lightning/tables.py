"""Reading users' tables as they save them: CSV, TSV, a spreadsheet or JSONL."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import webencodings

from ethio_lightning.errors import EthioError, first_line
from ethio_lightning.files import Json

MAX_FILE_BYTES = 1 << 30
MAX_ROW_CHARACTERS = 1 << 20
HEADER_WITHIN_ROWS = 50
SEPARATORS = "\t,;|"
SPREADSHEETS = {".xlsx", ".xlsm", ".xls", ".ods"}

type Lines = Iterable[tuple[int, Sequence[str]]]


@dataclass(frozen=True)
class Columns:
    """What a table should hold: our name for each column, and the other names that people give it."""

    synonyms: Mapping[str, Sequence[str]]
    required: Sequence[str]
    chosen: Mapping[str, str] = field(default_factory=dict)
    """Our name to the user's, from `--column`."""

    def __post_init__(self) -> None:
        if unknown := self.chosen.keys() - self.synonyms.keys():
            raise EthioError(f"--column {min(unknown)}=...: choose among {', '.join(self.synonyms)}.")

    def _candidates(self, name: str, header: Iterable[str]) -> list[str]:
        for accepted in [[self.chosen[name]]] if name in self.chosen else [[name], self.synonyms[name]]:
            wanted = set(map(_plain, accepted))
            if found := [cell for cell in header if _plain(cell) in wanted]:
                return found
        return []

    def missing(self, header: Sequence[str]) -> list[str]:
        return [name for name in (*self.required, *self.chosen) if not self._candidates(name, header)]

    def rename(self, header: Sequence[str], where: str) -> list[str]:
        ours: dict[str, str] = {}
        for name in self.synonyms:
            found = self._candidates(name, header)
            if len(found) > 1:
                raise EthioError(
                    f"{where}: {' and '.join(map(repr, found))} could each be the {name} column. "
                    f"Rename one, or choose with --column {name}={found[0].strip()}"
                )
            ours |= dict.fromkeys(found, name)
        names = [
            ours.get(cell) or (f"source_{_plain(cell)}" if _plain(cell) in self.synonyms else cell.strip())
            for cell in header
        ]
        if repeated := [name for name in names if name and names.count(name) > 1]:
            raise EthioError(f"{where}: two columns are named {repeated[0]!r}. Rename one.")
        return names


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _check_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise EthioError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB. Split it.")


def read_text(path: Path) -> str:
    """UTF-8, or what a byte-order mark says."""
    _check_size(path)
    try:
        text: str = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        raise EthioError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    return text


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that hold something. Unlike `splitlines`, this does not break a transcript at U+2028."""
    for number, line in enumerate(io.StringIO(read_text(path), newline=None), 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise EthioError(f"{path}, line {number} is longer than the limit of {MAX_ROW_CHARACTERS:,} characters.")
        if line.strip():
            yield number, line.strip()


def read_table(path: Path, columns: Columns) -> Iterator[tuple[int, Json]]:
    """Each row's number in the file, and its cells under our column names."""
    suffix = path.suffix.lower()
    if suffix in {".jsonl", ".json", ".ndjson"}:
        return _json_rows(path, columns)
    lines = _sheet_lines(path, columns) if suffix in SPREADSHEETS else _delimited_lines(path, columns)
    return _rows_under_header(path, lines, columns)


def _json_rows(path: Path, columns: Columns) -> Iterator[tuple[int, Json]]:
    renamed: dict[tuple[str, ...], list[str]] = {}
    for number, line in numbered_lines(path):
        where = f"{path}, line {number}"
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise EthioError(f"{where} is not JSON ({first_line(error)}). Write one object a line.") from error
        if not isinstance(row, dict):
            raise EthioError(f"{where} is not a JSON object. Write one object a line.")
        if (keys := tuple(row)) not in renamed:
            if missing := columns.missing(keys):
                raise EthioError(f"{where} has no {missing[0]!r}. Add it, or name it with --column {missing[0]}=NAME.")
            renamed[keys] = columns.rename(keys, where)
        yield number, dict(zip(renamed[keys], row.values(), strict=True))


def _has_header(lines: Lines, columns: Columns) -> bool:
    return any(not columns.missing(cells) for _, cells in islice(lines, HEADER_WITHIN_ROWS))


def _no_header(path: Path, columns: Columns) -> EthioError:
    wanted = [columns.chosen.get(name, name) for name in dict.fromkeys([*columns.required, *columns.chosen])]
    return EthioError(
        f"{path} has no header with the columns {' and '.join(map(repr, wanted))} in its first {HEADER_WITHIN_ROWS} "
        f"rows. Add one, or name yours with --column {columns.required[0]}=NAME."
    )


def _sheet_lines(path: Path, columns: Columns) -> Lines:
    from python_calamine import CalamineError, CalamineWorkbook

    def cell_text(cell: object) -> str:
        return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)

    _check_size(path)
    try:
        book = CalamineWorkbook.from_path(path)
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names}
        tables = {
            name: [(number, [*map(cell_text, row)]) for number, row in enumerate(sheet.to_python(), sheet.start[0] + 1)]
            for name, sheet in sheets.items()
            if sheet.start
        }
    except CalamineError as error:
        raise EthioError(f"{path} is not a readable spreadsheet: {first_line(error)}.") from error
    names = [name for name, lines in tables.items() if _has_header(lines, columns)]
    if not names:
        raise _no_header(path, columns)
    if len(names) > 1:
        raise EthioError(f"{path}: the sheets {' and '.join(names)} each hold a table. Save each as its own file.")
    return tables[names[0]]


def _split(text: str, separator: str, *, quoted: bool, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    reader = csv.reader(
        io.StringIO(text, newline=None),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=quoted and separator != "\t",
        strict=strict,
    )
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise csv.Error(f"row {start} is longer than the limit of {MAX_ROW_CHARACTERS:,} characters") from error
        raise csv.Error(
            f"row {start}: a cell that opens with a quote must end with one, and double any inside"
        ) from error


def _delimited_lines(path: Path, columns: Columns) -> Lines:
    text = read_text(path)
    top = text[: csv.field_size_limit()]
    separator = next((s for s in SEPARATORS if _has_header(_split(top, s, quoted=True, strict=False), columns)), None)
    if separator is None:
        raise _no_header(path, columns)
    try:
        return list(_split(text, separator, quoted=separator in ",;" or _is_quoted(text, separator)))
    except csv.Error as error:
        raise EthioError(f"{path}, {error}.") from error


def _is_quoted(text: str, separator: str) -> bool:
    """Spreadsheets quote the cells of a TSV; Common Voice and most scripts do not, and there `"` is text."""
    try:
        rows = [cells for _, cells in _split(text, separator, quoted=True)]
    except csv.Error:
        return False
    common_voice = any("client_id" in cells and "sentence" in cells for cells in rows[:1])
    swallows_rows = any(separator in cell and "\n" in cell for cells in rows for cell in cells)
    return not swallows_rows and not (common_voice and not text.startswith('"'))


def _rows_under_header(path: Path, lines: Lines, columns: Columns) -> Iterator[tuple[int, Json]]:
    remaining = iter(lines)
    found = next(((number, cells) for number, cells in remaining if not columns.missing(cells)), None)
    if found is None:
        raise _no_header(path, columns)
    number, header = found
    names = columns.rename(header, f"{path}, row {number}")
    for number, cells in remaining:
        if cells == header or not any(cell.strip() for cell in cells):
            continue
        if any(cell.strip() for cell in cells[len(names) :]):
            raise EthioError(
                f"{path}, row {number} has {len(cells)} cells, but the header has {len(names)}. "
                "Put quotes around a cell that holds the separator."
            )
        padded = [*cells, *[""] * len(names)]
        yield number, {name: cell for name, cell in zip(names, padded, strict=False) if name}
