"""Run the command line in a fork of a process that has its libraries loaded, as that is most of a short run."""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from lab.project import Project

# None of these reads the environment as it is imported, which huggingface_hub does. Each run imports trtbake anew.
LIBRARIES = [
    "httpx2",
    "jinja2",
    "pydantic",
    "pytest",
    "python_on_whales",
    "requests",
    "rich.table",
    "ruamel.yaml",
    "typer",
]
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(LIBRARIES)


def _main(arguments, folder, variables, outputs):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = ["trtbake", *arguments]
    from trtbake.cli import main

    main()


class ForkingProject(Project):
    def run(self, *arguments, expect=0, **variables):
        if "LD_LIBRARY_PATH" in self.environment | variables:
            # The loader reads this only when a program starts.
            return super().run(*arguments, expect=expect, **variables)
        with tempfile.TemporaryDirectory() as scratch:
            outputs = [Path(scratch, name) for name in ("stdout", "stderr")]
            given = [*map(str, arguments)], self.folder, {**os.environ, **self.environment, **variables}, outputs
            (process := FORKS.Process(target=_main, args=given)).start()
            process.join()
            out, err = (path.read_text() for path in outputs)
        assert process.exitcode == expect, f"exit {process.exitcode}\n{out[-3000:]}\n{err[-6000:]}"
        return subprocess.CompletedProcess(arguments, process.exitcode, out, err)
