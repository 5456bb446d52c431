"""Write calibration text as NVIDIA's tools read a local data set: a `train` split with a `text` column."""

import csv
import importlib
import json
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from trtbake.errors import Refused


def _rows(path: Path) -> Iterator[Any]:
    if path.suffix == ".parquet":
        # The base image has pyarrow for the `datasets` library. The host need not.
        for batch in importlib.import_module("pyarrow.parquet").ParquetFile(path).iter_batches(256):
            yield from batch.to_pylist()
        return
    with path.open("rb") as start:
        encoding = "utf-16" if start.read(2) in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    with path.open(encoding=encoding, newline="") as file:
        if path.suffix == ".csv":
            csv.field_size_limit(2**31 - 1)
            delimiter = max(",;\t", key=file.readline().count)
            file.seek(0)
            yield from csv.DictReader(file, delimiter=delimiter)
        elif path.suffix == ".txt":
            yield from (line.strip() for line in file)
        elif path.suffix == ".json" and file.read(100).lstrip().startswith("["):
            file.seek(0)
            yield from json.load(file)
        else:
            file.seek(0)
            yield from (json.loads(line) for line in file if line.strip())


def _texts(path: Path, column: str) -> Iterator[str]:
    for row in _rows(path):
        if isinstance(row, dict) and column not in row:
            found = ", ".join(map(str, row))
            raise Refused(f"the calibration data has no column `{column}`", f"Set `calibration.column`: {found}.")
        text = row[column] if isinstance(row, dict) else row
        if isinstance(text, str) and text.strip():
            yield text


def write_samples(request: dict[str, Any]) -> int:
    """The number of rows found. They are repeated up to `at_least`, as the converters fail on fewer."""
    try:
        texts = list(islice(_texts(Path(request["input"]), request["column"]), request["samples"]))
    except (ValueError, csv.Error) as error:
        raise Refused(f"the calibration data can't be read: {error}", "Check its format and encoding.") from error
    if not texts:
        raise Refused("the calibration data holds no text", "Name a column of plain text as `calibration.column`.")
    folder = Path(request["output"])
    folder.mkdir(exist_ok=True)
    rows = islice(cycle(texts), max(len(texts), request["at_least"]))
    (folder / "train.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in rows))
    return len(texts)
