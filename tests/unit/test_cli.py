import io
import json
import os
import re
import subprocess
import sys

import pytest

from lab.planning import published_folder
from lab.services import free_port
from lab.tiny_model import tiny_model
from lab.tools import CHECKOUT
from standin import gpu
from trtbake import progress


def test_help_imports_no_heavy_library():
    code = "import sys, trtbake.cli.app; print(*sys.modules)"
    variables = {**os.environ, "PYTHONPATH": f"{CHECKOUT}/src:{CHECKOUT}/entrypoint"}
    loaded = subprocess.check_output([sys.executable, "-c", code], env=variables, text=True).split()
    assert not {"pydantic", "huggingface_hub", "python_on_whales", "jinja2", "requests", "rich.console"} & set(loaded)


def test_init_then_list(project):
    assert "trtbake init" in project.run("list", expect=2).stderr
    project.run("init")
    assert [line.split()[0] for line in project.run("list").stdout.splitlines()] == [
        "NAME",
        "smollm2-cpu",
        "smollm2-trt",
    ]
    assert "already exists" in project.run("init", expect=2).stderr


def test_a_plan_from_config_json_alone_shows_the_bar_the_choices_and_the_commands(project):
    source = published_folder(project.folder / "llama", "Llama-3.1-8B-Instruct")
    shown = project.write({"m": {"source": source, "gpu": "l4", "max_batch_size": 8}}).run("plan").stdout
    assert re.search(r"\[W+A+K+\.+\] 21\.7 GiB", shown)
    for part in (
        "m on l4-24gb: fits",
        "max_batch_size 8, max_seq_len",
        "(chosen)",
        "(estimate)",
        "full-length requests",
    ):
        assert part in shown
    assert re.search(r"(?s)of host memory and .* of disk.*on a base of 20\.5 GB.*trtllm-build --checkpoint_dir", shown)


def test_gpu_selects_from_a_list_or_stands_for_auto(project):
    source = tiny_model(project.folder / "tiny", weights=False)
    project.write(
        {name: {"source": source, "gpu": gpus} for name, gpus in {"a": ["h100", "l4"], "b": "auto", "c": "a10"}.items()}
    )
    assert [(item["name"], item["gpu"]) for item in project.plan("--gpu", "L4")] == [("a", "l4-24gb"), ("b", "l4-24gb")]
    assert "this entry is for a10-24gb" in project.plan("c", "--gpu", "l4", expect=2)[0]["problems"][0]["reason"]


@pytest.mark.parametrize(
    ("present", "name"),
    [
        (gpu.H100, "h100-sxm-80gb"),
        (("NVIDIA H100 80GB HBM3", 9, 0, 60, 40 << 30), "h100-80gb-hbm3-60sm"),
        (("NVIDIA A30", 8, 0, 56, 24 << 30), "a30"),
        (("NVIDIA RTX A4000", 8, 6, 48, 16 << 30), "rtx-a4000"),
    ],
)
def test_auto_and_doctor_read_the_driver(project, tmp_path, present, name):
    project.environment["LD_LIBRARY_PATH"] = str(gpu.install(tmp_path / "driver", [present]))
    project.write({"m": {"source": tiny_model(tmp_path / "tiny", weights=False)}})
    assert project.plan()[0]["gpu"] == name
    assert f"is `{name}`" in project.run("doctor").stdout


def test_auto_without_a_gpu_names_the_option(project, tmp_path):
    project.write({"m": {"source": "org/model"}})
    (item,) = project.plan(expect=2, LD_LIBRARY_PATH=str(gpu.install(tmp_path / "driver", [])))
    assert "--gpu h100" in item["problems"][0]["fix"]


def test_doctor_fails_only_on_what_rules_out_every_build(project, tmp_path):
    def statuses(**options):
        printed = project.run("doctor", "--json", DOCKER_HOST=f"unix://{tmp_path}/none", **options).stdout
        return {check["name"]: check["status"] for check in json.loads(printed)["checks"]}

    assert statuses()["docker"] == "warning"
    project.write({"m": {}})
    assert statuses(expect=1)["catalogue"] == "error"


def test_a_remote_daemon_is_refused_before_it_is_contacted(project):
    project.write({"m": {"source": tiny_model(project.folder / "tiny"), "gpu": "cpu"}})
    said = project.run("build", "m", expect=2, DOCKER_HOST=f"ssh://127.0.0.1:{free_port()}").stderr
    assert "a remote daemon's mounts" in said


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "shown"),
    [(io.StringIO, r"Copying: 1\.0 MB of 4\.0 MB, about \d+ s left\n"), (Terminal, r"━.*4\.0/4\.0 MB")],
)
def test_progress_is_a_bar_on_a_terminal_and_lines_elsewhere(monkeypatch, stream, shown):
    monkeypatch.setattr(sys, "stderr", output := stream())
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setenv("TERM", "xterm")
    with progress.transfer("Copying", 4_000_000) as advance:
        advance(1_000_000)
    assert re.search(shown, output.getvalue())
    assert ("\x1b" in output.getvalue()) == output.isatty()


def test_a_hangup_that_nohup_ignores_stays_ignored():
    code = (
        "import signal; from trtbake.failures import run_reporting_failures as run; "
        "run(lambda: (signal.raise_signal(signal.SIGHUP), print('alive')))"
    )
    options = {"env": {**os.environ, "PYTHONPATH": f"{CHECKOUT}/src"}, "capture_output": True, "text": True}
    assert subprocess.run(["nohup", sys.executable, "-c", code], **options).stdout == "alive\n"
