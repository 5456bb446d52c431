"""Calibration data and catalogues, as people write and save them."""

import json
from pathlib import Path

import pytest

from lab.tiny_model import tiny_model
from trtbake.compiler.program.calibration import read_samples
from trtbake.errors import Refused
from trtbake.image import render
from trtbake.recipe import calibration, catalogue, lock
from trtbake.recipe.pinning import PinResolver
from trtbake.serve.bench import result
from trtbake.serve.verify.text_checks import holds
from unit.deploy.test_bench_results import result as sample_result

TEXTS = ["Well, it depends; really.", 'She said "één"']
QUOTED = ('"Well, it depends; really."', '"She said ""één"""')
TABLE = "id,text\n1,{}\n2,{}\n".format(*QUOTED)
OBJECTS = [{"Text": text} for text in TEXTS]


def rows(folder, name, content, encoding="utf-8"):
    (folder / name).write_bytes(content.encode(encoding))
    return read_samples(folder / name, "text", 9)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.CSV", TABLE),
        ("rows.csv", TABLE.replace("text", "TEXT")),
        ("rows.csv", TABLE.replace("id,text", " id , text ")),
        ("rows.csv", "id, text\n1, {}\n2, {}".format(*QUOTED)),
        ("rows.csv", "TEXT,text\na,{}\nb,{}".format(*QUOTED)),
        ("rows.csv", "id\ttext\r1\t{}\t\r\r3\r2\t{}\r".format(*TEXTS)),
        ("rows.csv", f"sep=,\r\n{TABLE}"),
        ("rows.csv", f"\nSupport tickets,\n# Exported on 1 May, 2026\n,\n{TABLE}"),
        ("rows.csv", TABLE.replace("id,", '"ticket\nnumber",')),
        ("rows.csv", "text\n{}\n{}\n".format(*TEXTS)),
        ("rows.csv", "text\n{}\n{}\n".format(*QUOTED)),
        ("rows.JSONL", "\n".join(map(json.dumps, OBJECTS))),
        ("rows.jsonl", json.dumps(OBJECTS, indent=2)),
        ("rows.Json", json.dumps(TEXTS)),
        ("rows.TXT", "\r\n".join(TEXTS)),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-32"])
def test_calibration_rows_come_whole(tmp_path, name, content, encoding):
    assert rows(tmp_path, name, content, encoding) == TEXTS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("rows.csv", 'text\n"Stop, he said\nSecond\nThird\n', "opens on line 2 is not closed"),
        ("rows.csv", 'Title\nid,text\n1,"two\nlines"\n2,"Stop\n3,"Go"\n', "opens on line 5 is not closed"),
        ("rows.csv", 'text\n"Stop" he said\n', "opens on line 2 is not closed at the field's end"),
        ("rows.csv", "id,text\n1,Yes\n2,Well, no\n", "line 3 has 3 fields, and the header 2"),
        ("rows.csv", "type,body\ntext,Hello\n", "column`: type, body."),
        ("rows.csv", "```csv\ntext\nHello\n```\n", "column`: ```csv."),
        ("rows.csv", "text\nun café\n", r"un caf\\xe9.* is not utf-8 text\n  Save the file as UTF-8"),
        ("rows.jsonl", '{"text": "a"}\n\n{"text": \n', "line 3, column 9"),
        ("rows.json", '[\n{"text": "a"}\n{"text": "b"}]', "line 3, column 1"),
        ("rows.jsonl", '{"text": "a"}\n{"body": "b"}', "row 2 of the calibration data has no column `text`"),
    ],
)
def test_calibration_data_that_is_ambiguous_or_broken_names_the_place(tmp_path, name, content, message):
    with pytest.raises(Refused, match=message):
        rows(tmp_path, name, content, "cp1252")


def test_a_suffix_in_capitals_is_chosen_but_displaces_no_other_file():
    asked = calibration.DEFAULT.model_copy(update={"subset": None})
    assert calibration.choose_file(["ROWS.CSV", "notes.md"], asked) == "ROWS.CSV"
    assert calibration.choose_file(["train.CSV", "rows.txt"], asked) == "rows.txt"


def test_plan_reads_local_calibration_data(project):
    tiny_model(project.folder / "tiny")
    project.write({"m": {"source": "./tiny", "gpu": "h100", "quantization": "fp8", "calibration": "./rows.CSV"}})
    (project.folder / "rows.CSV").write_text(TABLE)
    project.run("plan")
    (project.folder / "rows.CSV").write_text(f'{TABLE}3,"Stop\n')
    done = project.run("plan", expect=2)
    assert "rows.CSV: the calibration data can't be read: a quote that opens on line 4" in done.stdout + done.stderr


def recipe_of(entry):
    text = json.dumps({"models": {"m": {"source": "a/b", **entry}}})
    return catalogue.from_text(Path("models.yaml"), text).recipes["m"]


ONE_LINE = ("نمی\u200cبینم", "1\u202f000\u00a0€", "👩\u200d🔬", "\u200fשמש", "ไทย\u200bไทย", "Silben\u00adtrennung")


@pytest.mark.parametrize("text", [*ONE_LINE, "def f():\n\treturn", "a\r\nb", "a\u2028b", "a \n b"])
def test_a_check_holds_any_text_also_in_the_rendered_recipe(text):
    recipe = recipe_of({"checks": [{"prompt": text, "contains": text}]})
    rendered = catalogue.from_text(Path("recipe.yaml"), render.image_files(PinResolver(recipe))["recipe.yaml"])
    for (check,) in (recipe.settings.checks, rendered.recipes["m"].settings.checks):
        assert (check.prompt, check.contains) == (text, text)


def test_a_check_holds_however_its_accents_are_stored():
    assert holds("un café", "cafe\u0301") and holds("un cafe\u0301", "café") and not holds("un cafe", "café")


@pytest.mark.parametrize("text", ONE_LINE)
def test_names_and_paths_are_in_any_language(text):
    data = {"source": f"./{text}.csv", "column": text}
    found = recipe_of({"source": f"./{text}", "served_names": text, "license": text, "calibration": data}).settings
    assert (found.source, found.served_names, found.license) == (f"./{text}", (text,), text)
    assert (found.calibration.source, found.calibration.column) == (f"./{text}.csv", text)


def test_a_number_with_french_spaces():
    assert recipe_of({"max_seq_len": "32\u202f768"}).settings.max_seq_len == 32768


@pytest.mark.parametrize("entry", [{"source": "org/model\u200b"}, {"revision": "v\u200b2"}, {"license": "a\u2028b"}])
def test_an_invisible_character_is_named_where_it_is_a_mistake(entry):
    with pytest.raises(Refused, match=r"\\u20.* holds a line break"):
        recipe_of(entry)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_lock_and_a_bench_result_that_powershell_saved_again(tmp_path, encoding):
    pins = {"m": lock.Pins(images={"base:1": f"sha256:{'0' * 64}"})}
    (tmp_path / "models.lock").write_text(lock.text_of(pins), encoding, newline="\r\n")
    (tmp_path / "result.json").write_text(sample_result().model_dump_json(indent=2), encoding, newline="\r\n")
    assert lock.read(tmp_path / "models.lock") == pins and result.read(tmp_path / "result.json") == sample_result()
