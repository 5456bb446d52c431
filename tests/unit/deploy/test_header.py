from dataclasses import fields, replace
from pathlib import Path

import pytest
from hypothesis import example, given, settings, strategies
from typer.testing import CliRunner

from trtbake import __version__
from trtbake.bake import names
from trtbake.cli.app import app
from trtbake.deploy.choices import Choices
from trtbake.deploy.header import header
from trtbake.deploy.names import Destination
from unit.deploy.records import documents, header_command, record, text_for, words_given
from unit.deploy.test_environment import AWKWARD

EVERYWHERE = ["--name=chat", "--drain-seconds=0", f"--env=NOTE={AWKWARD}", "--env=EMPTY="]
ON_A_HOST = ["--host=::", "--port-offset=7", "--api-key-file=/it's a $key", "--env-file=/etc/x", "--force"]
IN_A_CLUSTER = [
    *("--namespace=models", "--pull-secret=a", "--api-key-secret=b", "--env-secret=c", "--replicas=2"),
    *("--max-replicas=3", "--pre-pull", "--monitoring", "--patch=-a\npatch.yaml"),
]
OPTIONS = {
    "docker": ON_A_HOST,
    "compose": ON_A_HOST,
    "cloud-init": [*ON_A_HOST, "--identity=none", "--login-file=/etc/login"],
    "kubernetes": [*IN_A_CLUSTER, "--service-type=nodeport", "--node-label=a=b", "--node-label=a=c"],
    "kserve": [*IN_A_CLUSTER, "--mode=knative", "--api=openai", "--any-node"],
}


@pytest.fixture
def deploy(tmp_path, monkeypatch):
    """The command line, in a folder with a patch. Every name means the same image, and is noted in `asked`."""

    def run(*arguments):
        done = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    run.asked = []
    monkeypatch.setattr(names, "find_record", lambda *asked: run.asked.append(asked) or [record()])
    monkeypatch.chdir(tmp_path)
    Path("-a\npatch.yaml").write_text("kind: PodMonitor\nmetadata: {labels: {release: prometheus}}")
    return run


@pytest.mark.parametrize("target", Destination)
def test_every_output_says_what_made_it(target):
    lines = text_for(target).removeprefix("#cloud-config\n").splitlines()
    image = f"{record().reference}@{record().digest}"
    assert lines[:2] == [f"# Made by trtbake {__version__} from:", f"#   {image}"]
    assert lines[3] == f"#   trtbake deploy {image} --to {target}"


@pytest.mark.parametrize("target", OPTIONS)
def test_the_headers_command_makes_the_same_file(deploy, target):
    text = deploy("deploy", "ghcr.io/org/moving:latest", f"--to={target}", *EVERYWHERE, *OPTIONS[target])
    assert deploy(*header_command(text)) == text
    assert deploy.asked[1][1].endswith(f"@{record().digest}")


def test_that_is_tried_with_every_option():
    tried = {word.partition("=")[0] for words in (EVERYWHERE, *OPTIONS.values()) for word in words}
    assert tried == {f"--{option.name.replace('_', '-')}" for option in fields(Choices)}


def test_an_entry_is_named_with_its_catalogue_and_gpu(deploy):
    Path("our models.yaml").touch()
    deploy(*header_command(deploy("-f", "our models.yaml", "deploy", "chat", "--gpu=h100", "--to=compose")))
    assert deploy.asked == [(Path("our models.yaml"), "chat", "h100")] * 2


def test_each_image_of_a_list_is_named():
    images = [record("h100"), replace(record("l4"), digest=None)]
    lines = text_for("kubernetes", *images).splitlines()
    assert lines[1:3] == [f"#   {images[0].reference}@{images[0].digest}", f"#   {images[1].reference}"]


@settings(max_examples=40, deadline=None)
@given(strategies.text(strategies.characters(exclude_characters="\0", codec="utf-8")))
@example("a\nb: c\rd\x85e\u2028f\u2029g\x0c1\x1b[0m\ufeff'\\")
@example("a byte that is not UTF-8: \udcff")
@example("ends with \\")
def test_no_word_leaves_the_comment_or_changes(word):
    comment = header(["image"], [word, word])
    assert documents(f"{comment}key: 1\n") == [{"key": 1}]
    assert words_given("docker", f"{comment}docker run\n", "sh") == ["run"]
    assert header_command(comment) == [word, word]
