"""The model as the compiler sees it: exactly the pinned files, with configurations that the base can read."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trtbake.files import fresh_folder, json_text
from trtbake.model import selection
from trtbake.model.folder import check_contents
from trtbake.toolchains.design import Target


def staged_config(target: Target) -> dict[str, Any]:
    """The same values under the spellings of transformers 4, which would ignore the newer ones silently."""
    config, shape = dict(target.model.config), target.shape
    newer = config.pop("rope_parameters", None) or {}
    if newer:
        config |= {"rope_theta": shape.rope_theta} if shape.rope_theta else {}
        config |= {key: newer[key] for key in ("partial_rotary_factor",) if key in newer}
    if local_theta := newer.get("sliding_attention", {}).get("rope_theta"):
        config["rope_local_base_freq"] = local_theta
    if newer or config.get("rope_scaling"):
        config["rope_scaling"] = shape.rope_scaling
    if "dtype" in config:
        config["torch_dtype"] = config.pop("dtype")
    return config


def staged_tokenizer_config(target: Target) -> dict[str, Any]:
    config = dict(target.model.tokenizer_config)
    if config.get("tokenizer_class") == "TokenizersBackend":
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
    if isinstance(config.get("extra_special_tokens"), list):
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    return config


def stage(target: Target, folder: Path) -> dict[str, Path]:
    """Each file's name and where it is. Only a changed configuration is written, into `folder`."""
    paths = target.model.paths(target.file_names)
    check_contents(paths)
    fresh_folder(folder)
    documents = {
        "config.json": (target.model.config, staged_config(target)),
        "tokenizer_config.json": (target.model.tokenizer_config, staged_tokenizer_config(target)),
    }
    for name, (original, staged) in documents.items():
        # NVIDIA's tools turn trust_remote_code on by themselves, and would follow an auto_map.
        if not target.runs_remote_code:
            staged.pop("auto_map", None)
        if staged != original:
            paths[name] = folder / name
            paths[name].write_text(json_text(staged))
    return paths


def copy_small_files(paths: Mapping[str, Path], entry: Path) -> None:
    """Put the tokenizer and the licence into the cache entry, which must outlive the download."""
    kinds = {
        "tokenizer": selection.TOKENIZER_FILES + selection.CODE_FILES,
        "licenses": selection.LICENCE_FILES,
    }
    for kind, patterns in kinds.items():
        folder = fresh_folder(entry / kind)
        for name in (name for name in paths if selection.matches(name, patterns)):
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(paths[name], folder / name)
