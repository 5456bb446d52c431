"""Merge an adapter into a random model of Llama 3.1 8B's shape, with trtbake and with PEFT, and print what each took.

It needs the tests' libraries (`source tests/environment.sh`), micromamba, 6 GB of disk, and 9 GB of memory for PEFT.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
sys.path[:0] = [f"{CHECKOUT}/{folder}" for folder in ("src", "entrypoint", "tests")]
RANK = 64
MODULES = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj", "lm_head")
WITH_PEFT = """
import peft, transformers
base = transformers.AutoModelForCausalLM.from_pretrained("base")
peft.PeftModel.from_pretrained(base, "adapter").merge_and_unload().save_pretrained("merged")
"""


def write_models(layers: int) -> None:
    import ml_dtypes
    import numpy
    from safetensors.numpy import save_file

    from lab.adapters import random_adapter
    from lab.planning import published
    from trtbake.model.shape import read_shape
    from trtbake.model.tensors import ExpectedTensors

    config = published("Llama-3.1-8B-Instruct")["config.json"] | {"num_hidden_layers": layers}
    values = numpy.random.default_rng(0).normal(0, 0.02, 100_003).astype(ml_dtypes.bfloat16)
    expected = ExpectedTensors(read_shape(config), config).with_layers(range(layers))
    tensors = {name: numpy.resize(values, [size.value for size in sizes]) for name, sizes in expected.items()}
    Path("base").mkdir()
    Path("base/config.json").write_text(json.dumps(config))
    save_file(tensors, "base/model.safetensors", {"format": "pt"})
    random_adapter(Path("adapter"), config, rank=RANK, modules=MODULES)
    sizes = [tensor.nbytes for tensor in tensors.values()]
    print(f"The model has {sum(sizes) / 1e6:,.0f} MB, and its largest tensor {max(sizes) / 1e6:,.0f} MB.\n")


def merge_with_trtbake() -> None:
    from lab.adapters import merged_model

    merged_model(Path("adapter").resolve(), Path("base").resolve(), Path("merged").resolve())


def merge_with_peft() -> None:
    from lab import real_peft

    real_peft.run("-c", WITH_PEFT)


MERGES = {"trtbake": merge_with_trtbake, "PEFT": merge_with_peft}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--step", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step:
        return write_models(arguments.layers) if arguments.step == "write" else MERGES[arguments.step]()
    # Each step has a process of its own, whose peak is not that of an earlier one.
    command = [sys.executable, Path(__file__).resolve(), *sys.argv[1:], "--step"]
    with tempfile.TemporaryDirectory() as work:
        os.environ["TRTBAKE_CACHE"] = f"{work}/cache"
        subprocess.run([*command, "write"], cwd=work, check=True)
        print("| Merged by | Most memory, MB | CPU time, s |\n| --- | --- | --- |", flush=True)
        for name in MERGES:
            _, failed, usage = os.wait4(subprocess.Popen([*command, name], cwd=work).pid, 0)
            if failed:
                raise SystemExit(f"the merge by {name} failed")
            print(
                f"| {name} | {usage.ru_maxrss * 1024 / 1e6:,.0f} | {usage.ru_utime + usage.ru_stime:.0f} |", flush=True
            )
            shutil.rmtree(Path(work, "merged"))
    return None


if __name__ == "__main__":
    main()
