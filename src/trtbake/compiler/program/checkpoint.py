"""Write the checkpoint that the PyTorch backend loads: the model's own weights, or what ModelOpt makes of them."""

import argparse
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

WEIGHT_SUFFIXES = (".safetensors", ".bin", ".index.json")
# The folder of the model that guesses for this one. It is never quantized.
DRAFT = "draft"
# As in ModelOpt's own examples.
CALIBRATION_TOKENS = 512


def main(words: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model_dir", type=Path, required=True)
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--dtype", required=True)
    parser.add_argument("--vocab_size", type=int, required=True)
    parser.add_argument("--modelopt_config", help="a name in modelopt.torch.quantization")
    parser.add_argument("--calib_dataset", type=Path)
    parser.add_argument("--draft_positions", type=int, help="the least that the draft's config.json is to state")
    arguments = parser.parse_args(words)
    source, output = arguments.model_dir, arguments.output_dir
    if arguments.modelopt_config:
        texts = [json.loads(line)["text"] for line in (arguments.calib_dataset / "train.jsonl").open()]
        _quantize(source, output, arguments.dtype, arguments.modelopt_config, texts)
    # ModelOpt exports no tokenizer, and a multimodal model's processor looks for that beside the weights.
    for path in sorted(filter(Path.is_file, source.rglob("*"))):
        target = output / path.relative_to(source)
        is_replaced = arguments.modelopt_config and path.parent == source and path.name.endswith(WEIGHT_SUFFIXES)
        if not target.exists() and not is_replaced:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
    _complete_config(output / "config.json", arguments.dtype, arguments.vocab_size)
    if (draft := output / DRAFT / "config.json").exists():
        _complete_config(draft, arguments.dtype, arguments.vocab_size, arguments.draft_positions)


def _quantize(source: Path, output: Path, dtype: str, config_name: str, texts: Sequence[str]) -> None:
    import modelopt.torch.quantization as quantization
    import torch
    from modelopt.torch.export import export_hf_checkpoint
    from transformers import AutoModelForCausalLM, AutoTokenizer

    # Without consent the folder has neither code nor an auto_map, so this trusts nothing.
    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=True)
    model = AutoModelForCausalLM.from_pretrained(
        source, dtype=getattr(torch, dtype), device_map="auto", trust_remote_code=True
    )

    def calibrate(model: Any) -> None:
        """One row at a time, since padding would count towards the scales."""
        for number, text in enumerate(texts, 1):
            ids = tokenizer(text, return_tensors="pt", truncation=True, max_length=CALIBRATION_TOKENS).input_ids
            model(ids.to(model.device), use_cache=False)
            if number % 64 == 0 or number == len(texts):
                print(f"Calibrated on {number} of {len(texts)} rows")

    with torch.no_grad():
        quantization.quantize(model, getattr(quantization, config_name), calibrate)
        export_hf_checkpoint(model, export_dir=output)


def _complete_config(path: Path, dtype: str, vocabulary: int, positions: int | None = None) -> None:
    """The backend computes in the file's type, whatever `LLM` is told. The gateway needs the vocabulary's size."""
    config = json.loads(path.read_bytes())
    text_model = config.get("text_config") or config
    for section in (config, text_model):
        section.pop("dtype", None)
        section["torch_dtype"] = dtype
    text_model["vocab_size"] = vocabulary
    if positions:
        # A head states the length that it was trained at, and its table of rotations would end there.
        config["max_position_embeddings"] = max(config["max_position_embeddings"], positions)
    path.write_text(json.dumps(config, indent=2))
