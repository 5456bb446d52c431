"""Quantize a random model of Llama 3.1 8B's shape with the build's own step, and print what it took beside the plan.

It needs a GPU, 30 GB of disk, trtbake's libraries, PyTorch, transformers and ModelOpt, as NVIDIA's image has them.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
SHAPE = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
}
ROWS, WORDS = 512, 600


def write_model(folder: Path, layers: int) -> None:
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(LlamaConfig(num_hidden_layers=layers, **SHAPE), dtype=torch.bfloat16)
    model.save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({f"w{token}": token for token in range(SHAPE["vocab_size"])}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="w2").save_pretrained(folder)


def plan_in(work: Path, method: str, gpu: str) -> dict:
    words = random.Random(0)
    rows = (" ".join(f"w{words.randrange(SHAPE['vocab_size'])}" for _ in range(WORDS)) for _ in range(ROWS))
    (work / "calibration").mkdir()
    (work / "calibration/train.jsonl").write_text("".join(json.dumps({"text": row}) + "\n" for row in rows))
    entry = {"source": "./model", "backend": "pytorch", "gpu": gpu, "quantization": method, "warm_up": False}
    entry["calibration"] = "./calibration/train.jsonl"
    (work / "models.yaml").write_text(json.dumps({"models": {"random": entry}}))
    path = os.pathsep.join([f"{CHECKOUT}/src", f"{CHECKOUT}/entrypoint", os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-m", "trtbake", "plan", "--json"]
    done = subprocess.run(command, cwd=work, env={**os.environ, "PYTHONPATH": path}, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)["models"][0]


def run_step(work: Path, command: list[str]) -> tuple[int, int, float]:
    """The most that the GPU and the process held, and the seconds."""
    import pynvml

    (work / "program").mkdir()
    for package in ("src/trtbake", "entrypoint/trtbake_server"):
        (work / "program" / Path(package).name).symlink_to(CHECKOUT / package)
    (work / "entry/engine").mkdir(parents=True)
    places = {"/trtbake/": "program/", "/work/": "", "/model": "model"}
    words = [
        next((word.replace(old, new, 1) for old, new in places.items() if word.startswith(old)), word)
        for word in command
    ]
    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    most = idle = pynvml.nvmlDeviceGetMemoryInfo(card).used
    started, step = time.monotonic(), subprocess.Popen(words, cwd=work, stdout=sys.stderr)
    while not (ended := os.wait4(step.pid, os.WNOHANG))[0]:
        most = max(most, pynvml.nvmlDeviceGetMemoryInfo(card).used)
        time.sleep(0.02)
    if ended[1]:
        raise SystemExit("the step failed")
    return most - idle, ended[2].ru_maxrss * 1024, time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quantization", default="fp8")
    parser.add_argument("--gpu", default="auto")
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--write-model", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.write_model:
        write_model(arguments.write_model, arguments.layers)
        return
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        # In a process of its own, which gives its GPU memory back.
        subprocess.run([sys.executable, __file__, *sys.argv[1:], "--write-model", work / "model"], check=True)
        plan = plan_in(work, arguments.quantization, arguments.gpu)
        on_gpu, on_host, seconds = run_step(work, plan["commands"][0])
        size = sum(path.stat().st_size for path in work.glob("entry/engine/*.safetensors"))
    print(f"| {arguments.quantization} on {plan['gpu']}, in {seconds:.0f} s | Planned | Measured | Difference |")
    print("| --- | --- | --- | --- |")
    rows = {"checkpoint_bytes": size, "build_gpu_memory_bytes": on_gpu, "build_host_memory_bytes": on_host}
    for name, measured in rows.items():
        print(f"| `{name}` | {plan[name]:,} | {measured:,} | {plan[name] / measured - 1:+.2%} |")


if __name__ == "__main__":
    main()
