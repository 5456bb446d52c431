"""The model repository that Triton loads: the bundle's own, or a copy with what differs in this run."""

import re
import shutil
from pathlib import Path

from trtbake_server.manifest import ROOT

KV_CACHE_FRACTION = re.compile(r'("kv_cache_free_gpu_mem_fraction"[^}]*?string_value\s*:\s*")[^"]*')
GPU_DEVICE_IDS = re.compile(r'"gpu_device_ids"[^}]*?string_value\s*:\s*"\s*\d')


def names_its_gpus(root: Path) -> bool:
    """Whether `triton_parameters` chose the cards by their numbers."""
    return any(GPU_DEVICE_IDS.search(path.read_text("utf-8")) for path in root.glob("repository/*/config.pbtxt"))


def _quoted(path: Path) -> str:
    return str(path).replace("\\", "\\\\").replace('"', '\\"')


def repository_for(root: Path, scratch: Path, *, engine: Path, kv_cache_fraction: float | None) -> Path:
    def adjusted(text: str) -> str:
        text = text.replace(f'"{ROOT}/', f'"{_quoted(root)}/')
        text = text.replace(f'"{_quoted(root / "engine")}"', f'"{_quoted(engine)}"')
        return KV_CACHE_FRACTION.sub(rf"\g<1>{kv_cache_fraction}", text) if kv_cache_fraction else text

    own = root / "repository"
    texts = {path.relative_to(own): path.read_text("utf-8") for path in own.glob("*/config.pbtxt")}
    if all(adjusted(text) == text for text in texts.values()):
        return own
    copy = Path(shutil.copytree(own, scratch / "repository", copy_function=shutil.copyfile))
    for path, text in texts.items():
        (copy / path).write_text(adjusted(text), "utf-8")
    return copy
