"""Read one column of a data file, and no more of the file than is asked for."""

import csv
import importlib
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from trtbake.errors import Refused

DELIMITERS = ",;\t"
# Not a character, so that a table of one column keeps the commas that nobody had a reason to quote.
NO_DELIMITER = "\uffff"
MOST_TITLE_LINES = 20
QUOTING = 'Put double quotes around the whole text, and write a quote inside it as "".'


class _Unreadable(Refused):
    pass


def texts(path: Path, column: str, *, subject: str, column_fix: str) -> Iterator[str]:
    """The rows that hold text. A refusal calls the file `subject`, and lists its columns after `column_fix`."""
    try:
        for number, row in enumerate(_rows(path, column), start=1):
            if isinstance(row, dict):
                if (name := _named(column, row)) is None:
                    fix = f"{column_fix}: {', '.join(map(str, row))}."
                    raise Refused(f"row {number} of {subject} has no column `{column}`", fix)
                row = row[name]
            if isinstance(row, str) and row.strip():
                yield row
    except _Unreadable as error:
        raise Refused(f"{subject} can't be read: {error.reason}", error.fix) from None


def _named(column: str, names: Iterable[str]) -> str | None:
    alike = [name for name in names if name.strip().casefold() == column.casefold()]
    return column if column in alike else next(iter(alike), None)


def _rows(path: Path, column: str) -> Iterator[Any]:
    if (kind := path.suffix.lower()) == ".parquet":
        yield from _parquet_rows(path)
        return
    with path.open("rb") as start:
        encoding = json.detect_encoding(start.read(4))
    try:
        with path.open(encoding=encoding, newline="") as file:
            if kind == ".csv":
                yield from _csv_rows(file, column)
            else:
                yield from map(str.strip, file) if kind == ".txt" else _json_rows(file)
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 20]
        raise _Unreadable(f"{near!r} is not {error.encoding} text", "Save the file as UTF-8.") from None


def _parquet_rows(path: Path) -> Iterator[Any]:
    try:
        # The base image has pyarrow for the `datasets` library. The host need not.
        for batch in importlib.import_module("pyarrow.parquet").ParquetFile(path).iter_batches(256):
            yield from batch.to_pylist()
    except ValueError as error:
        raise _Unreadable(str(error), "Export or download the file again.") from None


def _json_rows(file: TextIO) -> Iterator[Any]:
    """One array, or a value on each line. Either is found under either suffix."""
    is_array = file.read(100).lstrip().startswith("[")
    file.seek(0)
    for number, text in enumerate([file.read()] if is_array else file):
        try:
            if text.strip():
                yield from json.loads(text) if is_array else [json.loads(text.rstrip())]
        except json.JSONDecodeError as error:
            fix = "Write one JSON object on each line, or one array of them."
            raise _Unreadable(f"line {number + error.lineno}, column {error.colno}: {error.msg}", fix) from None


def _lines_above_header(lines: list[str], column: str) -> int:
    """Exports start with titles, comments and Excel's `sep=`. Only a line that names the column overrules the first."""
    for number, line in enumerate(lines):
        cells = [cell for cell in re.split(f'[{DELIMITERS}"]', line) if cell.strip()]
        if _named(column, cells) is not None:
            return number
        # A Markdown fence is no title, since the closing one would pass for a row.
        if line.count('"') % 2 or line.startswith("```") or (len(cells) > 1 and not line.startswith("#")):
            break
    return next((number for number, line in enumerate(lines) if line.strip()), 0)


def _csv_rows(file: TextIO, column: str) -> Iterator[dict[str, str]]:
    csv.field_size_limit(2**31 - 1)
    start = list(islice(file, MOST_TITLE_LINES)) or [""]
    header = start[above := _lines_above_header(start, column)]
    # A header with an open quote goes on below, so it may have more columns than this line shows.
    delimiter = max(DELIMITERS if header.count('"') % 2 else NO_DELIMITER + DELIMITERS, key=header.count)
    file.seek(0)
    lines, spaced = islice(file, above, None), header.count(f"{delimiter} ") == header.count(delimiter) > 0
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True), above + 1
    try:
        names = next(reader, [])
        line = above + reader.line_num + 1
        for cells in reader:
            if any(map(str.strip, cells[len(names) :])):
                raise _Unreadable(f"line {line} has {len(cells)} fields, and the header {len(names)}", QUOTING)
            yield dict.fromkeys(names, "") | dict(zip(names, cells, strict=False))
            line = above + reader.line_num + 1
    except csv.Error:
        raise _Unreadable(f"a quote that opens on line {line} is not closed at the field's end", QUOTING) from None
