"""What a toolchain is given, and what it makes of that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from trtbake.compiler.executor import Step
from trtbake.errors import Change
from trtbake.model.adapter import Adapter
from trtbake.model.draft import Draft
from trtbake.model.model import Model
from trtbake.model.selection import ADAPTER_CONFIG, ADAPTER_WEIGHTS, LICENCE_FILES, matches
from trtbake.model.shape import Shape
from trtbake.model.snapshot import Snapshot
from trtbake.recipe.catalogue import Recipe
from trtbake.recipe.gpus import Gpu
from trtbake.recipe.inputs import ADAPTERS, BASE_MODEL, SOURCE, SPECULATION, adapter_key
from trtbake.recipe.schema import Calibration, Settings
from trtbake_server.manifest import SpeculationRecord

if TYPE_CHECKING:
    from trtbake.toolchains.interface import Toolchain

NO_SPECULATION: Change = {SPECULATION: None}


class FileSet(NamedTuple):
    """The files of one source that a build reads."""

    snapshot: Snapshot
    # None for the Hub.
    folder: Path | None
    names: list[str]

    @property
    def contents(self) -> dict[str, object]:
        return {name: self._content(name) for name in self.names}

    def _content(self, name: str) -> object:
        file = self.snapshot.files[name]
        return file.digest or [self.snapshot.commit, file.size]


def _served_files(adapter: Adapter) -> FileSet:
    wanted = (ADAPTER_CONFIG, ADAPTER_WEIGHTS, *LICENCE_FILES)
    return FileSet(adapter.snapshot, adapter.folder, [name for name in adapter.snapshot.files if matches(name, wanted)])


@dataclass(frozen=True)
class Target:
    """One model for one kind of GPU."""

    recipe: Recipe
    gpu: Gpu
    model: Model
    toolchain: "Toolchain"

    @property
    def settings(self) -> Settings:
        return self.recipe.settings

    @property
    def shape(self) -> Shape:
        return self.model.shape

    @property
    def ranks(self) -> int:
        return self.settings.tensor_parallel * self.settings.pipeline_parallel

    @property
    def build_gpus(self) -> int:
        return self.toolchain.build_gpus(self.settings)

    @property
    def serving_gpus(self) -> int:
        return self.ranks if self.toolchain.serves_on_gpu else 0

    @property
    def release(self) -> str:
        return self.toolchain.release(self.settings)

    @property
    def runs_remote_code(self) -> bool:
        return self.settings.trust_remote_code and self.model.has_remote_code

    @property
    def file_names(self) -> list[str]:
        return self.model.file_names(with_code=self.runs_remote_code)

    @property
    def adapters(self) -> dict[str, Adapter]:
        """Those that are served, by name. A candidate change may have removed the model's."""
        return {name: self.model.adapters[name] for name in self.settings.adapters}

    @property
    def draft(self) -> Draft | None:
        return self.model.draft if self.settings.speculation else None

    @property
    def compiled_files(self) -> dict[str, FileSet]:
        """By the keys that name them. Where `source` is an adapter, the model's own files are its base's."""
        model, draft = self.model, self.draft
        files: dict[str, FileSet] = {}
        while model.merged and model.unmerged:
            # Without its tokenizer it is a served one, in its copy for the CPU.
            adapter = model.merged
            whole = FileSet(adapter.snapshot, adapter.folder, list(adapter.snapshot.files))
            files |= {SOURCE: whole} if model.own_tokenizer else {ADAPTERS: _served_files(adapter)}
            model = model.unmerged
        own = model.file_names(with_code=self.runs_remote_code)
        files[BASE_MODEL if SOURCE in files else SOURCE] = FileSet(model.snapshot, model.folder, own)
        return files | ({SPECULATION: FileSet(draft.snapshot, draft.folder, draft.file_names)} if draft else {})

    @property
    def adapter_files(self) -> dict[str, FileSet]:
        """By the keys that name them. A served adapter's tokenizer goes unused."""
        return {adapter_key(name): _served_files(adapter) for name, adapter in self.adapters.items()}

    def speculation_record(self, tokens: int, lacks: Sequence[str]) -> SpeculationRecord:
        assert self.settings.speculation
        source = self.recipe.inputs[SPECULATION].public_source if self.draft else None
        commit = self.draft.snapshot.commit if self.draft else None
        return SpeculationRecord(self.settings.speculation.method, tokens, source, commit, list(lacks))


@dataclass(frozen=True)
class Limits:
    max_batch_size: int
    max_seq_len: int
    max_num_tokens: int


@dataclass(frozen=True)
class Precision:
    dtype: str
    quantization: str | None = None
    kv_cache_dtype: str | None = None


@dataclass(frozen=True)
class Memory:
    """Bytes on the fullest GPU, unless a name says otherwise."""

    capacity: int
    weights: int
    activations: int
    overhead: int
    kv_cache: int
    kv_cache_tokens: int
    kv_bytes_per_token_all_ranks: int
    engine_all_ranks: int
    build_host_memory: int
    build_disk: int
    # On all of the build's GPUs together, where that is known.
    quantizing_gpu_memory: int | None = None
    # The cache of served adapters, which `weights` leaves out, and what all ranks keep of them in host memory.
    adapters: int = 0
    adapters_host: int = 0


@dataclass(frozen=True)
class Shards:
    """The files of a checkpoint. Unlike an engine's, they can be cut between any two tensors."""

    sizes: tuple[int, ...]
    # 0 until the headers are read.
    largest_tensor: int


@dataclass(frozen=True)
class Obstacle:
    """Why a design lacks something."""

    # The key of models.yaml that is to blame.
    key: str
    reason: str
    # Changes that may remove it, best first.
    candidates: Sequence[Change] = ()


@dataclass(frozen=True)
class Driver:
    """What a release asks of NVIDIA's driver."""

    cuda: str
    # The version that NVIDIA pairs with that CUDA.
    listed: str
    # The first branch for that major version of CUDA. Below it an image needs forward compatibility.
    oldest: str


@dataclass(frozen=True)
class EngineDesign:
    """What a toolchain makes of a target that it accepts."""

    precision: Precision
    limits: Limits
    max_prompt_tokens: int
    memory: Memory
    base_image_bytes: int
    # Assumed until the base's manifest is read.
    base_layers: int
    steps: tuple[Step, ...]
    triton_parameters: Mapping[str, str]
    # How well the tools that the steps call are known.
    evidence: str
    calibration: Calibration | None = None
    # Whatever shapes the engine besides the base image, the files and the commands.
    other_inputs: Mapping[str, object] = field(default_factory=dict)
    # None for an engine, which is one file for each rank.
    shards: Shards | None = None
    # As in the manifest's record of the GPU.
    runs_on: tuple[int, ...] = ()
    # What rules out prefix caching, whatever `prefix_caching` says.
    reuse_obstacle: Obstacle | None = None
    # Without chunking a prompt must fit in one step.
    chunks_prompts: bool = True
    # A request's cache is allocated in blocks of at most this many tokens.
    block_tokens: int = 1
    speculation: SpeculationRecord | None = None

    @property
    def full_requests(self) -> int:
        """How many requests of `max_seq_len` tokens the cache holds at once."""
        return self.memory.kv_cache_tokens // (ceil(self.limits.max_seq_len / self.block_tokens) * self.block_tokens)
