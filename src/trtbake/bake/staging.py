"""The model as the compiler sees it: exactly the pinned files, in a form that the base can read."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtbake.errors import Problem, ProblemsFound, Refused, disk_full
from trtbake.files import fresh_folder, json_text, size_text
from trtbake.model import headers, selection
from trtbake.model.folder import check_contents
from trtbake.model.merge import Merge
from trtbake.model.model import Model
from trtbake.model.restating import restated_config
from trtbake.model.weights import Weights
from trtbake.plan.rules import content_problems, missing_parts
from trtbake.progress import say, step, transfer
from trtbake.toolchains.design import Target

TEXT_FILES = ("*.json", "merges.txt", "*.jinja", "*/*.jinja")


def staged_config(target: Target) -> dict[str, Any]:
    return restated_config(target.model.config, target.shape)


def staged_tokenizer_config(target: Target) -> dict[str, Any]:
    config = dict(target.model.tokenizer_config)
    if config.get("tokenizer_class") == "TokenizersBackend":
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
    if isinstance(config.get("extra_special_tokens"), list):
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    return config


def check_source(target: Target) -> None:
    """Refuse what the Hub can tell without a download. A locked plan has not asked it."""
    for lacking in missing_parts(target):
        raise Refused(f"{target.recipe.source} has no {lacking}", "Add it, or name a complete model as `source`.")
    if not target.model.weights or not target.model.stray_tokens:
        _accepted(target, target.model.with_contents(may_ask_hub=True))


def _accepted(target: Target, model: Model) -> list[Problem]:
    """The warnings about the model's contents. An error is raised."""
    problems = [target.recipe.own(problem) for problem in content_problems(replace(target, model=model))]
    if any(problem.severity == "error" for problem in problems):
        raise ProblemsFound(problems)
    return problems


def stage(target: Target, folder: Path) -> dict[str, Path]:
    """Each file's name and where it is. Only files that have to change are written, into `folder`."""
    paths = target.model.paths(target.file_names)
    check_contents(paths)
    # The plan may have been made before any of them could be read.
    model = target.model.with_contents(may_ask_hub=False)
    told = _accepted(target, target.model)
    for problem in _accepted(target, model):
        if problem not in told:
            say(problem)
    fresh_folder(folder)
    paths |= _without_byte_order_marks(paths, folder)
    paths |= _merged_weights(model, paths, folder) | _licences_of_adapters(model)
    if model.weights and model.comparison:
        paths |= _mended_weights(model.weights, model.comparison.new_names, paths, folder)
    documents = {"config.json": staged_config(target), selection.TOKENIZER_CONFIG: staged_tokenizer_config(target)}
    for name in paths.keys() & {*documents, *selection.PROCESSOR_FILES}:
        original = selection.parse_json(name, paths[name].read_bytes())
        staged = documents.get(name, dict(original))
        # NVIDIA's tools turn trust_remote_code on by themselves, and would follow an auto_map.
        if not target.runs_remote_code:
            staged.pop("auto_map", None)
        if staged != original:
            paths[name] = folder / name
            paths[name].write_text(json_text(staged), "utf-8")
    return paths


def _without_byte_order_marks(paths: Mapping[str, Path], folder: Path) -> dict[str, Path]:
    """transformers and tokenizers read only plain UTF-8."""
    copies = {}
    for name in (name for name in paths if selection.matches(name, TEXT_FILES)):
        content = paths[name].read_bytes()
        if (encoding := json.detect_encoding(content)) != "utf-8":
            copies[name] = folder / name
            copies[name].parent.mkdir(exist_ok=True)
            copies[name].write_bytes(content.decode(encoding, "replace").encode())
    return copies


def _require_room(folder: Path, needed: int, purpose: str) -> None:
    if (free := shutil.disk_usage(folder).free) < needed:
        raise disk_full(f"{folder} has {size_text(free)} free, and {purpose} needs {size_text(needed)}")


def _write_index(weights: Weights, index: Mapping[str, str], folder: Path) -> Path:
    path, size = folder / selection.INDEX, sum(map(weights.data_bytes, weights.files))
    path.write_text(json.dumps({"metadata": {"total_size": size}, "weight_map": index}))
    return path


def _merged_weights(model: Model, paths: Mapping[str, Path], folder: Path) -> dict[str, Path]:
    """Copies of the shards that the model's adapters change."""
    if not ((adapter := model.merged) and (base := model.unmerged)):
        return {}
    # numpy is slow to import.
    from trtbake.model.arrays import TensorFile
    from trtbake.model.merging import write_merged

    if not (base.weights and (weights := model.weights)):
        raise Refused(f"the base {base.snapshot.source} has no weights", "Set `base_model` to a complete model.")
    paths = {**paths, **(earlier := _merged_weights(base, paths, folder))}
    made = (merge := Merge(adapter, base.shape)).made(base.weights)
    folder = fresh_folder(folder / f"merged-{len(model.merges)}")
    copies = {name: folder / name for name, tensors in weights.files.items() if tensors.keys() & made.keys()}
    _require_room(folder, needed := sum(map(weights.data_bytes, copies)), "merging the adapter")
    with transfer(f"Merging {adapter.snapshot.source}", needed) as advance:
        for name, copy in copies.items():
            copy.parent.mkdir(exist_ok=True)
            shard = TensorFile(paths[name], base.weights.files[name])
            write_merged(merge, made, shard, TensorFile(copy, weights.files[name]), advance)
    return earlier | copies | ({selection.INDEX: _write_index(weights, weights.index, folder)} if weights.index else {})


def _licences_of_adapters(model: Model) -> dict[str, Path]:
    """Beside the base's, which still hold. A served adapter has its own in its layer."""
    if not ((adapter := model.merged) and model.unmerged):
        return {}
    if not model.own_tokenizer:
        return _licences_of_adapters(model.unmerged)
    return {f"{name}.adapter": path for name, path in adapter.licence_files().items()}


def _mended_weights(
    weights: Weights, new_names: Mapping[str, str], paths: Mapping[str, Path], folder: Path
) -> dict[str, Path]:
    """Copies of the shards whose tensors get other names, and an index that is true to the shards."""
    copies = {name: folder / name for name, tensors in weights.files.items() if tensors.keys() & new_names.keys()}
    _require_room(folder, sum(paths[name].stat().st_size for name in copies), "renaming the tensors")
    for name, copy in copies.items():
        with step(f"Renaming the tensors of {name}"):
            copy.parent.mkdir(exist_ok=True)
            headers.copy_renamed(paths[name], copy, new_names)
    index = {new_names.get(name, name): file for name, file in weights.true_index.items()}
    if index != weights.index and (weights.index or len(weights.files) > 1):
        copies[selection.INDEX] = _write_index(weights, index, folder)
    return copies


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
