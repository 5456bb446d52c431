"""Install AIPerf apart from our own libraries, run it, and read what it measured."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtbake import progress
from trtbake.cache import get_or_make
from trtbake.errors import Refused, TrtbakeError, disk_full
from trtbake.files import fingerprint
from trtbake.serve.bench.result import Latency, Level, RequestLengths

REQUIREMENTS = Path(__file__).with_name("requirements.txt")
NEWEST_PYTHON = (3, 13)
REPORT = "profile_export_aiperf.json"
LOG = "output.log"
LOG_LINES = 15
PROMPTS = "prompts.jsonl"
# The penalty is stated because a model's own default for it holds only on some images: speculation can take it away.
SAMPLING = {"temperature": 0, "repetition_penalty": 1}
# In offline mode AIPerf looks for the tokenizer in the Hub's cache, even where it is given a folder.
HIDDEN_VARIABLES = ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_TOKEN", "PYTHONPATH")


def installed() -> Path:
    """The Python that has AIPerf."""
    if sys.version_info[:2] > NEWEST_PYTHON:
        newest = "{}.{}".format(*NEWEST_PYTHON)
        raise Refused(f"AIPerf needs Python {newest} or older", f"Run trtbake with python{newest}.")

    def make(folder: Path) -> None:
        pip = ["pip", "--python", str(folder / "bin/python"), "--disable-pip-version-check", "install", "--quiet"]
        # AIPerf imports little of what it installs, so byte code is left to its first run.
        pip += ["--no-input", "--no-compile", "--require-hashes", "--no-deps", "-r", str(REQUIREMENTS)]
        with progress.step("Installing AIPerf"):
            for words in (["venv", "--without-pip", str(folder)], pip):
                done = subprocess.run([sys.executable, "-m", *words], capture_output=True, text=True)
                if "No space left" in done.stderr:
                    raise disk_full(folder)
                if done.returncode:
                    raise TrtbakeError(
                        f"AIPerf could not be installed:\n{done.stderr.strip()[-1500:]}",
                        "Check the network. PIP_INDEX_URL names a mirror, and PIP_CERT a private CA.",
                    )

    key = fingerprint(["aiperf", REQUIREMENTS.read_text(), sys.base_prefix, sys.version])
    return get_or_make("libraries", key, make) / "bin/python"


@dataclass(frozen=True)
class Load:
    """What is sent to the server."""

    url: str
    model: str
    tokenizer: Path
    shape: RequestLengths
    # Whether the user's own prompts go through the chat template.
    chats: bool = False

    def arguments(self, concurrency: int, requests: int, folder: Path) -> list[str]:
        options = {
            "url": self.url,
            "model": self.model,
            "tokenizer": self.tokenizer,
            **(self._made_up(concurrency, requests) if self.shape.input_tokens else self._given(folder)),
            "concurrency": concurrency,
            "request-count": requests,
            "warmup-request-count": concurrency,
            "ui": "none",
            "artifact-dir": folder,
        }
        switches = ["--streaming", "--use-server-token-count", "--no-gpu-telemetry", "--no-server-metrics"]
        # AIPerf then counts the first chunk's tokens, where it would assume one. It can't on completions.
        switches += ["--per-chunk-usage"] * self.chats
        return ["profile", *(f"--{name}={value}" for name, value in options.items()), *switches]

    def _made_up(self, concurrency: int, requests: int) -> dict[str, object]:
        return {
            # A chat template would add tokens of its own to the prompt.
            "endpoint-type": "completions",
            "isl": self.shape.input_tokens,
            "osl": self.shape.output_tokens,
            "extra-inputs": json.dumps({"ignore_eos": True, "min_tokens": self.shape.output_tokens, **SAMPLING}),
            # No prompt comes twice in a sweep, or the engine would answer from its cache of prefixes.
            "num-dataset-entries": requests + concurrency,
            "random-seed": concurrency,
        }

    def _given(self, folder: Path) -> dict[str, object]:
        return {
            "endpoint-type": "chat" if self.chats else "completions",
            "input-file": folder / PROMPTS,
            "custom-dataset-type": "single_turn",
            "dataset-sampling-strategy": "sequential",
            "extra-inputs": json.dumps({"max_tokens": self.shape.output_tokens, **SAMPLING}),
        }


def profile(python: Path, arguments: list[str], folder: Path, prompts: Sequence[str] = ()) -> dict[str, Any]:
    """AIPerf's own report."""
    folder.mkdir(parents=True)
    if prompts:
        (folder / PROMPTS).write_text("".join(json.dumps({"text": prompt}) + "\n" for prompt in prompts))
    environment = {name: value for name, value in os.environ.items() if name not in HIDDEN_VARIABLES}
    environment |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    with (folder / LOG).open("w") as log:
        command = [str(python), "-m", "aiperf", *arguments]
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            process.wait()
        finally:
            process.terminate()  # Unlike a kill, this lets it end its own workers.
    if process.returncode or not (folder / REPORT).exists():
        lines = (folder / LOG).read_text(errors="replace").splitlines()[-LOG_LINES:]
        tail = "".join(f"\n    {line}" for line in lines)
        raise TrtbakeError(f"AIPerf ended with status {process.returncode}:{tail}", f"Its log is in {folder}.")
    report: dict[str, Any] = json.loads((folder / REPORT).read_text())
    return report


def level_from(
    report: dict[str, Any], *, concurrency: int, requests: int, shape: RequestLengths, prompts: str | None = None
) -> Level:
    """Figures over only the requests that worked, or over shorter answers, would look better than the server is."""
    answered = round(report.get("request_count", {}).get("avg", 0))
    if answered != requests:
        reasons = "; ".join(error["error_details"]["message"] for error in report.get("error_summary") or ())
        raise TrtbakeError(
            f"{requests - answered} of {requests} requests failed at concurrency {concurrency}: {reasons[:500]}",
            f"If the server is overloaded, lower --concurrency.{' Take out a prompt that it refuses.' * bool(prompts)}",
        )
    lengths = report["output_sequence_length"]
    if shape.input_tokens and (lengths["min"], lengths["max"]) != (shape.output_tokens, shape.output_tokens):
        raise TrtbakeError(
            f"answers had {lengths['min']:.0f} to {lengths['max']:.0f} tokens instead of {shape.output_tokens}",
            "Leave more room under the image's `max_seq_len`: lower --input-tokens or --output-tokens.",
        )
    if lengths["max"] < 2:
        raise TrtbakeError("no answer had a second token to time", "Give prompts that get longer answers.")

    def latency(metric: str) -> Latency:
        return Latency(p50=report[metric]["p50"], p99=report[metric]["p99"])

    return Level(
        concurrency=concurrency,
        requests=requests,
        input_tokens=report["input_sequence_length"]["avg"],
        output_tokens=lengths["avg"],
        output_tokens_per_second=report["output_token_throughput"]["avg"],
        requests_per_second=report["request_throughput"]["avg"],
        first_token=latency("time_to_first_token"),
        between_tokens=latency("inter_token_latency"),
        request=latency("request_latency"),
        prompts=prompts,
    )
