"""manifest.json: what the build tells the running image about itself. Standard library only."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
# Where a bundle is in an image. Outside one, paths that start with this are rewritten at start.
ROOT = "/opt/trtbake"
# The bundle's folder for all of a cache entry that has no place of its own.
COMPILED = "compiled"
# The bundle's folder that holds one for each served adapter, named by its id.
ADAPTERS = "adapters"


def adapter_id(name: str) -> int:
    """From the name alone, so that an adapter's layer stays the same whichever others come and go."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "big") % (2**31 - 1) + 1


@dataclass(frozen=True)
class ModelRecord:
    source: str
    commit: str | None
    license: str | None
    architecture: str
    parameters: int
    # The model also takes images, which no route passes to it.
    multimodal: bool = False
    # Where `source` is an adapter: what it was merged into.
    base: str | None = None
    base_commit: str | None = None


@dataclass(frozen=True)
class AdapterRecord:
    name: str
    # The `lora_task_id` that chooses it.
    id: int
    source: str
    commit: str | None
    license: str | None
    rank: int
    # A hash of what its folder is made from.
    key: str


@dataclass(frozen=True)
class SpeculationRecord:
    method: str
    # How many are guessed ahead.
    tokens: int
    # Of the draft model, if there is one.
    source: str | None = None
    commit: str | None = None
    # What no request can have under it: any of sampling, seed, penalties, min_tokens, logit_bias, bad_words, logprobs
    # and guided_decoding.
    lacks: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class GpuRecord:
    name: str
    capability: list[int]
    sm_count: int
    memory_mib: int
    # The compute capabilities that run a checkpoint, as in 90. Empty for an engine, which runs only on its own.
    runs_on: list[int] = field(default_factory=list)

    def can_run_on(self, capability: Sequence[int]) -> bool:
        return list(capability) == self.capability or 10 * capability[0] + capability[1] in self.runs_on


@dataclass(frozen=True)
class ServerRecord:
    """How to start Triton. `{root}` stands for the bundle's folder, and `{python}` for Python's prefix."""

    command: list[str]
    environment: dict[str, str]
    base_entrypoint: str | None
    # Whether one Triton starts the workers of all GPUs itself, through MPI.
    spawns_workers: bool = False


@dataclass(frozen=True)
class LibrariesRecord:
    """A hash of which libraries the image has, and what of its base they were chosen for."""

    key: str
    python: list[int]
    machine: str
    glibc: list[int]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format: int = FORMAT_VERSION
    name: str
    served_names: list[str]
    toolchain: str
    release: str
    # Of the base that compiled the engine: tensorrt, tensorrt_llm, triton, triton_release and cuda.
    versions: dict[str, str]
    engine_key: str
    model: ModelRecord
    gpu: GpuRecord | None
    ranks: int
    dtype: str
    quantization: str | None
    kv_cache_dtype: str | None
    max_batch_size: int
    max_seq_len: int
    max_num_tokens: int
    max_prompt_tokens: int
    default_max_tokens: int
    streaming: bool
    guided_decoding: bool
    # Where chat answers have a model's reasoning: "inline" or "separate".
    reasoning: str = "inline"
    weights_bytes_per_gpu: int
    # Activations, overhead and the cache of adapters, as the plan estimated them.
    runtime_bytes_per_gpu: int
    kv_bytes_per_token: int
    checks: list[dict[str, str]]
    # Where kernels are compiled at the start: "done" if the image has them, or else "skipped" or "not kept".
    warm_up: str | None = None
    libraries: LibrariesRecord | None = None
    adapters: list[AdapterRecord] = field(default_factory=list)
    # What all ranks together keep of them in host memory.
    adapters_host_bytes: int = 0
    speculation: SpeculationRecord | None = None
    server: ServerRecord

    @property
    def gpus(self) -> int:
        return self.ranks if self.gpu else 0

    @property
    def mpi_ranks(self) -> int:
        """How many Tritons `mpirun` starts. None are needed for an engine on one GPU."""
        if self.server.spawns_workers:
            return 1
        return self.ranks if self.ranks > 1 else 0

    @property
    def memory_needed(self) -> int:
        """On each GPU: the weights, the runtime, and the KV cache of one request of full length."""
        one_request = self.kv_bytes_per_token * self.max_seq_len // self.ranks
        return self.weights_bytes_per_gpu + self.runtime_bytes_per_gpu + one_request


def _known(kind: Any, data: dict[str, Any]) -> dict[str, Any]:
    """Fields may be added without a new format version, so those from a later trtbake are passed over."""
    return {field.name: data[field.name] for field in fields(kind) if field.name in data}


def from_data(data: dict[str, Any]) -> Manifest:
    if data["format"] > FORMAT_VERSION:
        raise ValueError(f"manifest format {data['format']} is newer than this trtbake reads")
    nested = {
        "model": ModelRecord,
        "gpu": GpuRecord,
        "libraries": LibrariesRecord,
        "speculation": SpeculationRecord,
        "server": ServerRecord,
    }
    records = {name: kind(**_known(kind, data[name])) for name, kind in nested.items() if data.get(name)}
    records["adapters"] = [AdapterRecord(**_known(AdapterRecord, one)) for one in data.get("adapters", ())]
    return Manifest(**{**_known(Manifest, data), **records})


def load(root: Path) -> Manifest:
    return from_data(json.loads((root / "manifest.json").read_text()))
