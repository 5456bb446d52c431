"""Load a checkpoint as its image will, and keep the kernels that this compiles.

A second load, with only what was kept and FlashInfer's compiler turned off, proves that they are of use.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from trtbake_server.pytorch import kernels
from trtbake_server.triton import FOR_SPAWNING, MPIRUN

# In the place of the kernels, with the reason.
NOT_KEPT = "not-kept.txt"
# Not a file, which every MPI worker would import again.
EXERCISE = "from trtbake.compiler.program.exercise import main; main()"


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model_dir", type=Path, required=True)
    parser.add_argument("--tokenizer_dir", type=Path, required=True)
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--arguments", type=json.loads, required=True, help="of LLM, as JSON")
    parser.add_argument("--max_prompt_tokens", type=int, required=True)
    parser.add_argument("--vocab_size", type=int, required=True)
    parser.add_argument("--cache_fraction", type=float, required=True)
    parser.add_argument("--adapted_layers", type=int)
    parser.add_argument("--adapted_matrices", type=json.loads, default={}, help="their rows and columns, as JSON")
    parser.add_argument("--lacks", type=json.loads, default=[], help="what speculation takes away, as JSON")
    arguments = parser.parse_args(words)
    job, kept = json.dumps(vars(arguments), default=lambda path: str(path.absolute())), arguments.output_dir.absolute()
    environment = {**os.environ, **FOR_SPAWNING, "PYTHONPATH": os.pathsep.join([sys.path[0], os.environ["PYTHONPATH"]])}
    with tempfile.TemporaryDirectory() as folder:
        first, second = Path(folder, "first"), Path(folder, "second")
        if status := _exercise(job, kernels.empty_caches(first, environment)):
            return status
        print("Loading again, with the kernels that were kept")
        try:
            kernels.keep(first, kept)
            shutil.rmtree(first)
            restored = kernels.restored_caches(kept, second, environment)
            if _exercise(job, {**restored, "FLASHINFER_DISABLE_JIT": "1"}):
                _discard(kept, "the model does not load with them alone")
        except OSError as error:
            _discard(kept, str(error))
    return 0


def _exercise(job: str, environment: Mapping[str, str]) -> int:
    return subprocess.run([*MPIRUN, "-n", "1", sys.executable, "-BPc", EXERCISE, job], env=environment).returncode


def _discard(kept: Path, reason: str) -> None:
    shutil.rmtree(kept)
    kept.mkdir()
    (kept / NOT_KEPT).write_text(reason)
