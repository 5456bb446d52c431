import json

import pytest

from lab.tiny_model import CHAT_TEMPLATE, tiny_model


@pytest.mark.parametrize(
    ("ending", "defaults", "expected"),
    [("", "{}", None), ("<think>", "{}", "separate"), ("<think>", "{reasoning: inline}", "inline")],
)
def test_a_model_that_thinks_gets_its_reasoning_apart_unless_the_defaults_decide(
    project, hub, tmp_path, ending, defaults, expected
):
    (tiny_model(tmp_path / "tiny") / "chat_template.jinja").write_text(CHAT_TEMPLATE + ending)
    hub.publish("org/tiny", tmp_path / "tiny")
    (project.folder / "models.yaml").write_text(f"defaults: {defaults}\n")
    project.run("add", "org/tiny", "--gpu", "l4")
    assert json.loads(project.run("list", "--json").stdout)["models"][0]["settings"]["reasoning"] == expected
