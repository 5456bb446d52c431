"""The report about a failure, and what is kept out of it."""

import base64
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from lab.hub import GOOD_TOKEN
from lab.tiny_model import tiny_model
from lab.tools import CHECKOUT
from standin import gpu
from trtbake.diagnostics import report
from trtbake.diagnostics.journal import Journal
from trtbake.diagnostics.secrets import redactor

# Runs its argument as trtbake runs a command.
HARNESS = """
import sys
from pathlib import Path
from trtbake.compiler.executor import Step
from trtbake.compiler.local import LocalExecutor
from trtbake.compiler.workspace import Workspace
from trtbake.errors import Refused
from trtbake.failures import run_reporting_failures
from trtbake.serve.server import Launch, running

workspace = Workspace(LocalExecutor(sys.executable), Path.cwd())
def step(code):
    workspace.run(Step("convert", ("python3", "-c", code), "/work/checkpoint"))
run_reporting_failures(lambda: exec(Path("action.py").read_text(), globals()))
"""


@pytest.fixture(autouse=True)
def no_daemon(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")


def started(project, action, **variables):
    (project.folder / "action.py").write_text(action)
    variables = {**os.environ, "PYTHONPATH": f"{CHECKOUT}/src:{CHECKOUT}/entrypoint", **variables}
    command = [sys.executable, "-c", HARNESS]
    return subprocess.Popen(command, cwd=project.folder, env=variables, stderr=subprocess.PIPE, text=True)


@pytest.fixture
def act(project):
    def run(action, expect=1, **variables):
        with started(project, action, **variables) as process:
            said = process.stderr.read()
        assert process.returncode == expect, said
        return said

    return run


def named_report(said):
    (path,) = re.findall(r"attach (.+)", said)
    return Path(path)


def test_a_step_that_fails_leaves_its_whole_log_and_no_secret_in_any_file(act, project, cache):
    code = "import os; print(*range(500), sep='th line\\n'); raise KeyError(os.environ['MY_PASSWORD'])"
    path = named_report(act(f"step({code!r})", MY_PASSWORD="of-no-known-form", HF_TOKEN="tiny"))
    text = path.read_text()
    assert "error: the convert step failed with exit 1" in text.split("=====")[2]
    assert all(f"\n{number}th line\n" in text for number in range(499))
    assert "KeyError: '[redacted]'" in text and "HF_TOKEN=[redacted]" in text
    assert not [file for file in cache.rglob("*.*") if "of-no-known-form" in file.read_text()]
    assert project.run("report").stdout == f"{path}\n"
    assert path.read_text() == text


def test_report_writes_the_file_again_and_prefers_a_failure_to_a_later_success(act, project):
    act("1 / 0")
    path = named_report(act("[][7]"))
    act("step('pass')", expect=0)
    path.unlink()
    assert project.run("report").stdout == f"{path}\n"
    assert re.search(r"(?s)unexpected IndexError.*Traceback.*trtbake 0\.1\.0", path.read_text())


def test_with_no_failure_on_record_it_gives_the_hosts_facts(project, tmp_path):
    driver = gpu.install(tmp_path / "driver", [gpu.H100])
    text = Path(project.run("report", LD_LIBRARY_PATH=str(driver)).stdout.strip()).read_text()
    for part in ("No failure is on record", project.run("--version").stdout, gpu.H100[0], os.uname().release):
        assert part in text


def test_a_refusal_is_reported_only_once_the_base_was_asked(act, project, cache):
    assert "attach" not in project.write({"m": {"sorce": "a/b"}}).run("build", "m", expect=2).stderr
    assert not (cache / "logs").exists()
    said = act("workspace.ask('describe', None); raise Refused('too old', 'Take another.')", expect=2)
    assert '"glibc"' in named_report(said).read_text()


def test_so_is_that_of_a_later_entry_on_the_same_base(act):
    said = act(
        "from trtbake.compiler.workspace import journal, platform_of\n"
        "for journal.entry in 'ab': platform_of(workspace.executor)\n"
        "raise Refused('too old', 'Take another.')",
        expect=2,
    )
    assert '"glibc"' in named_report(said).read_text()


def test_a_report_that_cannot_be_written_hides_nothing(act, cache):
    cache.mkdir()
    (cache / "logs").touch()
    said = act("step('raise SystemExit(7)')")
    assert re.search(r"(?s)error: the convert step failed with exit 7.*warning: no report could be written", said)
    assert "Traceback" not in said
    act("step('pass')", expect=0)


def test_where_files_do_not_last_the_report_is_printed_and_the_failure_comes_last(act):
    said = act("workspace.ask('describe', None); step('raise SystemExit(7)')", TRTBAKE_PRINT_REPORT="1")
    assert '"glibc"' in said and "===== host =====" in said and "attach" not in said
    assert said.splitlines()[-2].startswith("error: the convert step failed")


def test_a_tool_that_hung_until_it_was_interrupted_is_on_record(project):
    hanging = "import time; print('timing ' + 'kernels', flush=True); time.sleep(60)"
    with started(project, f"step({hanging!r})") as process:
        assert "  timing kernels\n" in process.stderr
        process.terminate()
        assert "`trtbake report`" in process.stderr.read()
    assert process.returncode == 130
    assert "timing kernels" in Path(project.run("report").stdout.strip()).read_text()


@pytest.mark.parametrize("quiet", [True, False])
def test_a_servers_whole_log_is_kept_whether_or_not_it_was_shown(act, quiet):
    server = [sys.executable, "-c", "print(*range(100), sep='th line\\n', end=' and no newline'); exit(3)"]
    said = act(
        f"with running(Launch({server}, {{}}, None, 'm'), quiet={quiet}) as server:\n"
        "    server.process.wait(); raise server.ended()"
    )
    assert ("\n1th line\n" in said) != quiet
    assert "\n".join(f"{n}th line" for n in range(99)) + "\n99 and no newline" in named_report(said).read_text()


def test_of_a_fleet_one_report_has_the_entries_that_failed(project, hub, tmp_path):
    for name in ("first", "second"):
        hub.publish(f"org/{name}", tiny_model(tmp_path / name))
    hub.corrupted.add("config.json")
    entries = {name: {"source": f"org/{name}", "gpu": "cpu"} for name in ("first", "absent", "second")}
    said = project.write(entries).run("build", "--all", "--executor=local", expect=1).stderr
    text = named_report(said).read_text()
    assert re.findall(r"/(\w+)/\d+-failure", text) == ["first", "second"]
    assert re.findall(r'"source": "org/(\w+)"', text) == ["first", "second"]
    assert said.endswith("0 built, 3 failed\n")


def test_a_log_too_long_to_attach_keeps_both_ends_and_stays_whole_on_disk(cache, monkeypatch):
    monkeypatch.setattr(report, "MOST_BYTES", 10_000)
    (journal := Journal()).keep("build step", log := "start\n" + "tactic\n" * 50_000 + "end\n")
    text = report.write_report(journal.folder).read_text()
    assert len(text) < 20_000 and "start\n" in text and "end\n" in text
    assert Path(re.search(r"more are in (.*)\]", text)[1]).read_text() == log


SECRET = "s3cr3t/V@lue+x"
PLAIN = "Zm9vYmFyMTIzNDU2Nzg5MA"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("HF_TOKEN", f"{SECRET}\n"),
        ("NGC_API_KEY", SECRET),
        ("registry_pass", SECRET),
        ("AWS_SECRET_ACCESS_KEY", SECRET),
        ("TRTBAKE_API_KEY_FILE", SECRET),
        ("https_proxy", f"me:{SECRET}@proxy:3128"),
        ("PIP_EXTRA_INDEX_URL", "https://a.example/simple https://me:s3cr3t%2FV%40lue%2Bx@b.example/simple"),
    ],
)
def test_secrets_in_variables_are_redacted(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert redactor()(f"a {SECRET} b s3cr3t%2FV%40lue%2Bx") == "a [redacted] b [redacted]"


def test_secrets_in_files_are_redacted(monkeypatch, tmp_path):
    auth = base64.b64encode(b"me:docker-password").decode()
    files = {
        "token": "hub-token-in-a-file\n",
        "stored_tokens": "[work]\nhf_token = another-hub-token\n",
        "key": "key-in-a-file\n",
        "config.json": json.dumps({"auths": {"a": {"auth": auth}, "b": {"identitytoken": "an-identity"}}}),
        "auth.json": json.dumps({"auths": {"a": {"username": "me", "password": 'podman"password'}}}),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setattr("huggingface_hub.constants.HF_STORED_TOKENS_PATH", str(tmp_path / "stored_tokens"))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(tmp_path / "auth.json"))
    monkeypatch.setenv("TRTBAKE_API_KEY_FILE", str(tmp_path / "key"))
    text = f'hub-token-in-a-file another-hub-token key-in-a-file {auth} docker-password an-identity podman"password'
    assert redactor()(text).split() == ["[redacted]"] * 7


@pytest.mark.parametrize(
    "text",
    [
        f"hf_{PLAIN}{PLAIN}",
        f"https://me:{PLAIN}@mirror.example/simple",
        f"https://{PLAIN}@git.example/a.git",
        f"GET https://cdn.example/f?X-Amz-Date=1&X-Amz-Signature={PLAIN}&x-id=GetObject",
        f"url: /blob?sv=1&sig={PLAIN}",
        f"{{'Authorization': 'Bearer {PLAIN}'}}",
        f'{{"accessToken": "{PLAIN}"}}',
        f"eyJ{PLAIN}.{PLAIN}.{PLAIN}",
        f"-----BEGIN PRIVATE KEY-----\n{PLAIN}\n{PLAIN}\n-----END PRIVATE KEY-----",
    ],
)
def test_secrets_of_others_are_told_by_their_form(text):
    assert PLAIN not in redactor()(text)


def test_what_a_fix_needs_is_not_redacted(monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "true")
    monkeypatch.setenv("HF_TOKEN", GOOD_TOKEN)
    text = (
        f'--max_num_tokens 8192 "eos_token": "</s>" true hf_hub_download http://host:8000/v2/a@sha256:{"0" * 64} '
        f"nvcr.io/nvidia/tritonserver:25.08@sha256:{'1' * 64} KeyError: 'lm_head.weight'"
    )
    assert redactor()(text) == text


def test_the_issue_form_requires_the_report():
    form = YAML().load(CHECKOUT / ".github/ISSUE_TEMPLATE/failure.yml")
    (required,) = [field for field in form["body"] if field.get("validations", {}).get("required")]
    assert report.REPORT in required["attributes"]["description"]


@pytest.mark.slow
def test_the_gpu_tests_end_with_a_report(cache, tmp_path):
    variables = {**os.environ, "LD_LIBRARY_PATH": str(gpu.install(tmp_path / "driver", []))}
    done = subprocess.run([CHECKOUT / "tests/gpu/run", "-k", "first"], env=variables, capture_output=True, text=True)
    last = done.stdout.splitlines()[-1]
    assert "skipped tests/gpu/test_real_engine.py::test_the_first_command" in named_report(last).read_text()
