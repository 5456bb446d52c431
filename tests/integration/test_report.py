"""Reports of builds that fail on the stand-in base."""

import re
from pathlib import Path

import pytest

from lab.hub import GOOD_TOKEN
from lab.tiny_model import tiny_model
from standin import gpu

pytestmark = pytest.mark.on_daemon("old_docker")


@pytest.fixture
def entry(project, standin_in, docker):
    def write(**settings):
        project.write({"m": {"source": "./tiny", "gpu": "h100", "base_image": standin_in(docker), **settings}})

    return write


def report_of(failed):
    (path,) = re.findall(r"attach (.+)", failed.stderr)
    return Path(path).read_text()


def test_a_converter_that_fails_leaves_its_traceback_and_not_the_token(project, entry):
    """The token never enters the compiler's container, so here the model's own code has it."""
    model = tiny_model(project.folder / "tiny", auto_map={"AutoConfig": "custom.Config"}, model_type="novel")
    (model / "custom.py").write_text("raise ConnectionError('no way out with ' + 'a-token-of-' + 'no-known-form')")
    entry(trust_remote_code=True)
    tokens = {"HF_TOKEN": "a-token-of-no-known-form", "HUGGING_FACE_HUB_TOKEN": GOOD_TOKEN}
    text = report_of(project.run("build", "m", expect=1, **tokens))
    converter = r"convert-step\.log =====.*Traceback \(most recent call last\).*convert_checkpoint\.py"
    assert re.search(rf"(?s){converter}.*ConnectionError: no way out with \[redacted\]", text)
    assert not [token for token in tokens.values() if token in text]
    for part in (
        '"trust_remote_code": true',
        '"engine_key"',
        '"tensorrt_llm"',
        "usage:",
        gpu.H100[0],
        "Server Version",
    ):
        assert part in text


def test_a_refusal_by_the_probe_has_the_answers_that_were_remembered(project, entry):
    tiny_model(project.folder / "tiny")
    entry(extra_args={"build": ["--tokens_per_blok", "8"]})
    project.run("build", "m", expect=2)
    text = report_of(project.run("build", "m", expect=2))
    assert "has no flag --tokens_per_blok" in text and "usage:" in text and "help-task" not in text


@pytest.mark.slow
def test_buildkit_passes_on_what_its_stage_knew(project, apt_image, current_docker, hub):
    hub.publish("org/tiny", tiny_model(project.folder / "tiny"))
    hub.gated.add("org/tiny")
    hub.corrupted.add("model.safetensors")
    project.environment |= current_docker.environment
    project.write({"m": {"source": "org/tiny", "gpu": "cpu", "base_image": apt_image}})
    text = report_of(project.run("build", "m", "--executor=buildkit", expect=1, HF_TOKEN=GOOD_TOKEN))
    for part in ("BuildKit could not build", "does not match its pinned hash", '"engine_key"', "-describe-answer.txt"):
        assert part in text
    assert GOOD_TOKEN not in text
