import json

import pyarrow
import pyarrow.parquet
import pytest

from trtbake.compiler.program.calibration import write_samples
from trtbake.errors import Refused
from trtbake.recipe import calibration

TEXTS = ["één, two", "three"]


def samples(path, **request):
    defaults = {"input": str(path), "output": str(path.parent / "out"), "column": "body", "samples": 9, "at_least": 0}
    write_samples(defaults | request)
    return [json.loads(line)["text"] for line in (path.parent / "out/train.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.jsonl", '{"body": "één, two"}\r\n\r\n{"body": ""}\n{"body": "three"}'),
        ("rows.json", '[{"body": "één, two"}, {"body": "three"}]'),
        ("rows.csv", 'id,body\n1,"één, two"\n2,three\n'),
        ("rows.csv", "id;body\r\n1;één, two\r\n2;three\r\n"),
        ("rows.txt", "één, two\n\nthree\n"),
    ],
)
def test_text_formats(tmp_path, name, content, encoding):
    (tmp_path / name).write_bytes(content.encode(encoding))
    assert samples(tmp_path / name) == TEXTS


def test_parquet_is_cut_or_repeated_to_the_rows_needed(tmp_path):
    pyarrow.parquet.write_table(pyarrow.table({"body": TEXTS}), tmp_path / "rows.parquet")
    assert samples(tmp_path / "rows.parquet", samples=1) == TEXTS[:1]
    assert samples(tmp_path / "rows.parquet", at_least=5) == [*TEXTS, *TEXTS, TEXTS[0]]


@pytest.mark.parametrize(
    ("content", "cause"), [('{"article": "x"}', "column`: article"), ("", "no text"), ("{", "can't be read")]
)
def test_unusable_data(tmp_path, content, cause):
    (tmp_path / "rows.jsonl").write_text(content)
    with pytest.raises(Refused, match=cause):
        samples(tmp_path / "rows.jsonl")


def test_one_training_shard_of_the_subset_is_chosen():
    names = ["1.0.0/train-0.parquet", "3.0.0/test-0.parquet", "3.0.0/train-1.parquet", "3.0.0/train-0.parquet"]
    assert calibration.choose_file(names, calibration.DEFAULT) == "3.0.0/train-0.parquet"
