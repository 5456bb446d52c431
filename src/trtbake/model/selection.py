"""Choose the files that a build needs: one copy of the weights, the configuration and the tokenizer."""

import json
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from typing import Any

from trtbake.model.naming import is_multimodal
from trtbake.model.snapshot import BadModel

# Given the names of all files and a way to read one, it gives those that are needed.
Choose = Callable[[Collection[str], Callable[[str], bytes]], list[str]]

TOKENIZER_CONFIG = "tokenizer_config.json"
VOCABULARY_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt", "*.tiktoken")
TOKEN_SETTING_FILES = (TOKENIZER_CONFIG, "special_tokens_map.json", "added_tokens.json")
TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json", "additional_chat_templates/*.jinja")
TOKENIZER_FILES = (*VOCABULARY_FILES, *TOKEN_SETTING_FILES, *TEMPLATE_FILES, "config.json", "generation_config.json")
# TensorRT-LLM loads a multimodal model's AutoProcessor, even to serve only text.
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")
LICENCE_FILES = ("LICEN[CS]E*", "NOTICE*", "USE_POLICY*")
CODE_FILES = ("*.py",)
QUANTIZATION_FILES = ("hf_quant_config.json", "quantize_config.json", "quant_config.json")
WEIGHT_FILES = ("*.safetensors", "*.bin")
INDEX = "model.safetensors.index.json"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
PICKLED_ADAPTER = "adapter_model.bin"
# In order of preference. Pickles can run code when loaded, so they come last.
WEIGHT_SETS = (
    ("model.safetensors", INDEX, "model-*-of-*.safetensors"),
    ("pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin"),
)


def matches(name: str, patterns: Collection[str]) -> bool:
    """Like a shell's wildcards, `*` does not cross into a folder."""
    return any(fnmatchcase(name, pattern) and name.count("/") == pattern.count("/") for pattern in patterns)


def parse_json(name: str, content: bytes) -> dict[str, Any]:
    if is_lfs_pointer(content):
        raise lfs_pointers([name])
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise BadModel(
            f"{name} is truncated or is not valid JSON ({error})", "Download or export the model again."
        ) from None
    if not isinstance(data, dict):
        raise BadModel(f"{name} does not hold a JSON object", "Download or export the model again.")
    return data


def weight_map(name: str, content: bytes) -> dict[str, str]:
    """The file of each tensor, from an index."""
    if not isinstance(files := parse_json(name, content).get("weight_map", {}), dict):
        raise BadModel(f"{name} has no object under `weight_map`", "Download or export the model again.")
    return {tensor: str(file) for tensor, file in files.items()}


def is_lfs_pointer(start: bytes) -> bool:
    return start.startswith(b"version https://git-lfs")


def lfs_pointers(names: Collection[str]) -> BadModel:
    return BadModel(
        f"these files are Git LFS pointers, not the content itself: {', '.join(names)}",
        "Run `git lfs pull` in the model's folder, or name the Hub id as `source`.",
    )


def needed_files(names: Collection[str], read: Callable[[str], bytes]) -> list[str]:
    """The model's files among `names`. Weights may be absent: a plan doesn't need them."""
    has_weights = any(matches(name, patterns) for name in names for patterns in WEIGHT_SETS)
    has_only_adapter = "config.json" not in names and any(name.endswith(ADAPTER_WEIGHTS) for name in names)
    if (ADAPTER_CONFIG in names or has_only_adapter) and not has_weights:
        return adapter_files(names, read)
    _refuse_other_formats(names, has_weights=has_weights)
    wanted: tuple[str, ...] = TOKENIZER_FILES + LICENCE_FILES + CODE_FILES + QUANTIZATION_FILES
    # Reading may cost a request. Some text models have these files too, and don't need them.
    if any(name in names for name in PROCESSOR_FILES) and is_multimodal(parse_json("config.json", read("config.json"))):
        wanted += PROCESSOR_FILES
    return sorted({*(name for name in names if matches(name, wanted)), *_weights(names, read)})


def adapter_files(names: Collection[str], read: Callable[[str], bytes]) -> list[str]:
    if ADAPTER_CONFIG not in names or ADAPTER_WEIGHTS not in names:
        raise _no_adapter(names)
    wanted = (ADAPTER_CONFIG, ADAPTER_WEIGHTS, *TOKENIZER_FILES, *LICENCE_FILES)
    return sorted(name for name in names if matches(name, wanted) and name != "config.json")


def _no_adapter(names: Collection[str]) -> BadModel:
    if PICKLED_ADAPTER in names and ADAPTER_WEIGHTS not in names:
        return BadModel(
            f"the adapter's only weights are a pickle, {PICKLED_ADAPTER}, which can't be read without running it",
            f"If you trust it, load it with PEFT and call `save_pretrained`, which writes {ADAPTER_WEIGHTS}.",
        )
    reason = f"there is no {' and no '.join(name for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS) if name not in names)}"
    if nested := _folders_with(ADAPTER_WEIGHTS, names):
        return BadModel(reason, f"The adapter may be in the subfolder `{nested[-1]}`: name that, or a copy of it.")
    if ADAPTER_CONFIG not in names and "config.json" in names:
        return BadModel(f"{reason}: this is a whole model", "Give it an entry of its own, with it as `source`.")
    return BadModel(reason, "Name a folder that PEFT's `save_pretrained` wrote, with both files.")


def _folders_with(file: str, names: Collection[str]) -> list[str]:
    """Shorter names come first, so that a trainer's last checkpoint is last."""
    folders = (name.removesuffix(f"/{file}") for name in names if name.endswith(f"/{file}"))
    return sorted(folders, key=lambda folder: (len(folder), folder))


def _refuse_other_formats(names: Collection[str], *, has_weights: bool) -> None:
    if any(name.endswith(".gguf") for name in names) and not has_weights:
        raise BadModel(
            "the only weights are GGUF files, which no converter reads",
            "Name the repository that they were made from, and set `quantization` instead.",
        )
    if "modules.json" in names:
        raise BadModel(
            "modules.json marks this as an embedding model of sentence-transformers, which is not trained to write",
            "Name a model that generates text. If this one does too, use a copy of it without modules.json.",
        )
    if "config.json" not in names:
        nested = _folders_with("config.json", names)
        raise BadModel(
            "there is no config.json",
            f"The model may be in the subfolder `{nested[0]}`: point `source` at a copy of that."
            if nested
            else "Name a model in the format of transformers, as `save_pretrained` writes it.",
        )


def _weights(names: Collection[str], read: Callable[[str], bytes]) -> list[str]:
    for single, index, shards in WEIGHT_SETS:
        if single in names:
            return [single]
        if index in names:
            listed = set(weight_map(index, read(index)).values())
            if (missing := sorted(listed - set(names))) and len(missing) < len(listed):
                raise BadModel(f"{index} names missing shards: {', '.join(missing)}", "Download them again.")
            if listed and not missing:
                return [index, *listed]
        elif found := [name for name in names if matches(name, [shards])]:
            return found
    # GPTQ tools name their one file after its settings.
    others = [name for name in names if matches(name, ["*.safetensors"]) and not name.startswith("consolidated")]
    return others if len(others) == 1 else []
