"""A user's folder with a models.yaml, and the command line run in it."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from lab.tools import CHECKOUT

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# For tests that only need an image. Docker's builder takes longer, and other tests show that it makes the same one.
DIRECTLY = "--assembler=direct"


@dataclass
class Project:
    folder: Path
    environment: dict = field(default_factory=dict)
    # The version of trtbake that runs.
    checkout: Path = CHECKOUT

    def write(self, models, **top):
        """JSON is YAML too."""
        (self.folder / "models.yaml").write_text(json.dumps({**top, "models": models}, indent=2, default=str))
        return self

    def start(self, *arguments, **variables):
        sources = f"{self.checkout}/src:{self.checkout}/entrypoint"
        code = f"import signal, sys; sys.path[:0] = {sources!r}.split(':'); from trtbake.cli import main; "
        # A test run that was started in the background passes on an ignored SIGINT, which a terminal would not.
        code += "signal.signal(signal.SIGINT, signal.default_int_handler); main()"
        return subprocess.Popen(
            [sys.executable, "-c", code, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, **self.environment, **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, expect=0, **variables):
        """Run trtbake with extra environment variables, and check its exit code."""
        process = self.start(*arguments, **variables)
        out, err = process.communicate()
        assert process.returncode == expect, f"exit {process.returncode}\n{out[-3000:]}\n{err[-6000:]}"
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def build(self, *arguments, **variables):
        (reference,) = self.run("build", *arguments, **variables).stdout.splitlines()
        return reference

    def plan(self, *arguments, expect=0, **variables):
        return json.loads(self.run("plan", "--json", *arguments, expect=expect, **variables).stdout)["models"]

    @property
    def lock(self):
        return json.loads((self.folder / "models.lock").read_text())
