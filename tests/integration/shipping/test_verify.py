"""Each check fails on an image that was broken for it."""

import json
import shutil
from pathlib import Path

import pytest

from integration.shipping.models import LAYER_LIMIT, SMALL, parrot
from lab.tiny_model import tiny_model
from trtbake.image.description import ENTRYPOINT, MANIFEST_LABEL
from trtbake.oci.repository import Repository

SPLIT = {**SMALL, "max_layer_size": LAYER_LIMIT}
TOKEN = "hf_" + "x" * 34
WRITES_FIRST = json.dumps(["sh", "-c", f"touch /started && exec {' '.join(ENTRYPOINT)}"])
# Dockerfile lines, and a part of what the report must say for each check that they break.
BREAKAGES = {
    "a damaged piece": (
        ["COPY counting /opt/trtbake/parts/model.bin.001"],
        {"ready": "parts/model.bin.001 is not what its layer"},
    ),
    "a write to the root": (["USER 0", f"ENTRYPOINT {WRITES_FIRST}"], {"isolated": "Read-only file system"}),
    "a spoilt API": (
        ["COPY saboteur.py /", f"ENTRYPOINT {json.dumps(['python3', '/saboteur.py', *ENTRYPOINT])}"],
        {"no-echo": "Long ago", "stream": "but its tokens say", "full-batch": "3 of 4 requests"},
    ),
    "wrong files and settings": (
        [
            "COPY counting /opt/trtbake/tokenizer/chat_template.jinja",
            f"LABEL {MANIFEST_LABEL}=$BOASTING",
            "COPY token /root/.cache/huggingface/token",
            f"ENV HF_TOKEN={TOKEN}",
            f"ENTRYPOINT {json.dumps(['env', 'TRTBAKE_DRAIN_SECONDS=0', *ENTRYPOINT])}",
        ],
        {
            "chat-ends": "still going",
            "longest-prompt": "999 tokens is promised",
            "no-secrets": "/root/.cache/huggingface/token",
            "drain": "after SIGTERM",
        },
    ),
}


@pytest.fixture(scope="module")
def sound_image(new_project, apt_image):
    return new_project().write({"sound": SPLIT}).build("sound")


def failures(done):
    return {
        check["name"]: check["detail"] for check in json.loads(done.stdout)["checks"] if check["status"] == "failed"
    }


@pytest.mark.parametrize("breakage", BREAKAGES)
@pytest.mark.slow
def test_a_broken_image_fails_its_checks(project, sound_image, current_docker, tmp_path, breakage):
    lines, expected = BREAKAGES[breakage]
    record = json.loads(current_docker.inspect(sound_image)["Config"]["Labels"][MANIFEST_LABEL])
    boasting = json.dumps(json.dumps(record | {"max_prompt_tokens": 999}))
    (tmp_path / "Dockerfile").write_text("\n".join([f"FROM {sound_image}", *lines]).replace("$BOASTING", boasting))
    (tmp_path / "counting").write_text(", ".join(map(str, range(1, 20))) + ",")
    (tmp_path / "token").write_text(TOKEN)
    shutil.copy(Path(__file__).with_name("saboteur.py"), tmp_path)
    options = ("--output=type=image,compression=uncompressed", "--provenance=false")
    current_docker("build", *options, "--tag", image := f"broken:{next(iter(expected))}", tmp_path)
    done = project.run("verify", image, *(f"--only={check}" for check in expected), "--json", expect=1)
    assert failures(done).keys() == expected.keys()
    for check, words in expected.items():
        assert words in failures(done)[check]
    assert TOKEN not in done.stdout + done.stderr


def test_noise_fails_and_a_base_model_skips_the_chat(project, apt_image):
    model = tiny_model(project.folder / "noise")
    settings = json.loads((model / "tokenizer_config.json").read_text())
    del settings["chat_template"]
    (model / "tokenizer_config.json").write_text(json.dumps(settings))
    entry = {"source": "./noise", "gpu": "cpu", "max_batch_size": 2, "streaming": False}
    project.write({"noise": entry | {"env": {"TRTBAKE_LOG_FORMAT": "json"}}})
    done = project.run("verify", "noise", "--json", expect=1)
    assert list(failures(done)) == ["answers"]
    report = Path(done.stderr.split()[-1]).read_text()
    for part in ("failed verification", "-plan.txt", "-server.txt", "Running requests have"):
        assert part in report
    # The server had the entry's variables, though no image was assembled.
    assert any(line.startswith("{") and "Running requests have" in line for line in report.splitlines())
    skipped = [check for check in json.loads(done.stdout)["checks"] if check["status"] == "skipped"]
    assert [(check["name"], check["detail"]) for check in skipped] == [
        ("chat-ends", "a base model has no chat template")
    ]


@pytest.mark.slow
def test_a_failed_check_moves_no_tag_and_a_later_report_is_attached(project, apt_image, registry):
    def verdict():
        return json.loads(project.run("inspect", "--json", "wrong").stdout)["images"][0]["verify"]["verdict"]

    checks = [{"prompt": "What is the capital of France?", "contains": "Oslo"}]
    project.write(
        {"wrong": {"source": parrot(project.folder / "parrot"), "gpu": "cpu", "checks": checks}}, registry=registry
    )
    assert "lacks 'Oslo'" in project.run("build", "wrong", "--push", expect=1).stderr
    assert len(json.loads(project.run("build", "wrong", "--missing").stdout)["images"]) == 1
    reference = project.build("wrong", "--push", "--no-verify", "--no-moving-tags")
    assert verdict() == "not verified"
    assert "answers         failed" in project.run("verify", reference, "--attach", expect=1).stdout
    assert verdict() == "failed"
    assert "failed its last verification" in project.run("build", "wrong", "--push", expect=1).stderr
    assert Repository(f"{registry}/wrong").manifest("latest") is None
