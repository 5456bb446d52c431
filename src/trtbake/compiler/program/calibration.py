"""Write calibration text as NVIDIA's tools read a local data set: a `train` split with a `text` column."""

import json
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from trtbake.compiler.program import rows
from trtbake.errors import Refused


def read_samples(path: Path, column: str, count: int) -> list[str]:
    found = rows.texts(path, column, subject="the calibration data", column_fix="Set `calibration.column`")
    if not (texts := list(islice(found, count))):
        raise Refused("the calibration data holds no text", "Name a column of plain text as `calibration.column`.")
    return texts


def write_samples(request: dict[str, Any]) -> int:
    """The number of rows found. They are repeated up to `at_least`, as the converters fail on fewer."""
    texts = read_samples(Path(request["input"]), request["column"], request["samples"])
    folder = Path(request["output"])
    folder.mkdir(exist_ok=True)
    repeated = islice(cycle(texts), max(len(texts), request["at_least"]))
    (folder / "train.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in repeated))
    return len(texts)
