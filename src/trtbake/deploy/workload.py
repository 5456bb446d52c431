"""What an image needs of whatever runs it, worked out once for every platform."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import ceil

from trtbake.deploy.environment import DRAIN, LOAD_TIMEOUT
from trtbake.errors import Refused, program
from trtbake.image.description import added_variables
from trtbake.image.record import ImageRecord
from trtbake.oci.folder import PREFIX
from trtbake.oci.reference import pinned
from trtbake.recipe.gpus import CPU, Gpu
from trtbake_server.capacity import BYTES_PER_WORKER, GPU_WORKERS
from trtbake_server.manifest import Manifest
from trtbake_server.settings import STOP_MARGIN_SECONDS, Settings

MIB = 1 << 20
GIB = 1 << 30
KEY_FOLDER = "/run/trtbake"
KEY_NAME = "api-key"
# A Docker volume takes the mode of the folder that it covers, and in every base anyone may write to this one.
JOIN_FOLDER = "/var/tmp"
TEMPORARY_BYTES = GIB
# Slow on purpose: a deadline that is too long delays a failure's report, and one too short causes it.
PULL_BYTES_PER_SECOND = 20_000_000
DISK_BYTES_PER_SECOND = 50_000_000
FIXED_SECONDS = 300
# The PyTorch backend captures CUDA graphs at each start, and may have to compile kernels.
KERNEL_SECONDS = 1200
# Hopper and the Blackwell of data centres, by the first number of their compute capability.
FASTEST_GENERATIONS = (9, 10)


def runnable_name(record: ImageRecord) -> str:
    """What a container engine is given: the digest where there is one, and the tag for people to read."""
    if record.reference.startswith(PREFIX):
        fix = f"Copy it to a registry first: {program()} mirror {record.reference} REGISTRY/NAME:TAG"
        raise Refused("no container can be started from an OCI folder", fix)
    return pinned(record.reference, record.digest)


def pull_seconds(image_bytes: int) -> int:
    return FIXED_SECONDS + ceil(image_bytes / PULL_BYTES_PER_SECOND)


def shared_memory_for(ranks: int) -> int:
    """NCCL and MPI talk through it."""
    return max(2 * GIB, ranks * GIB // 2)


@dataclass(frozen=True)
class Workload:
    record: ImageRecord
    # None leaves it to the entry's `env`, or else to the server's default.
    chosen_drain_seconds: int | None = None
    # The user's own, which have been checked.
    variables: Mapping[str, str] = field(default_factory=dict)

    def _number_in(self, variable: str, default: int = 0) -> int:
        """As the server will find it, which takes an empty variable for an unset one."""
        variables = {**added_variables(self.record.labels), **self.variables}
        return int(variables.get(variable, "").strip() or default)

    @property
    def drain_seconds(self) -> int:
        chosen = self.chosen_drain_seconds
        return self._number_in(DRAIN, Settings.drain_seconds) if chosen is None else chosen

    @property
    def manifest(self) -> Manifest:
        return self.record.manifest

    @property
    def image(self) -> str:
        return runnable_name(self.record)

    @property
    def gpu(self) -> Gpu:
        if not (built_for := self.manifest.gpu):
            return CPU
        major, minor = built_for.capability
        return Gpu(built_for.name, (major, minor), built_for.sm_count, built_for.memory_mib)

    @property
    def gpus(self) -> int:
        return self.manifest.gpus

    @property
    def engine_bytes(self) -> int:
        return self.manifest.weights_bytes_per_gpu * self.manifest.ranks

    @property
    def shared_memory_bytes(self) -> int:
        """One rank has only Triton's Python models there."""
        return shared_memory_for(self.gpus) if self.gpus > 1 else 256 * MIB

    @property
    def join_bytes(self) -> int:
        """With a margin, since a volume that is exactly full gets its pod evicted."""
        return self.record.join_bytes and self.record.join_bytes + GIB

    @property
    def disk_bytes(self) -> int:
        """containerd keeps each layer twice: as it was pulled, and unpacked."""
        return 2 * self.record.image_bytes + self.join_bytes

    @property
    def cores(self) -> int:
        """Each rank keeps one busy, and the others carry tokens.

        At an H100's 28,000 a second, the gateway takes up to five cores and Triton one. The other cards make far
        fewer, and clouds put them in machines of four cores, where a request for more than three would not fit.
        """
        if not self.gpus:
            return 1
        return self.gpus + (6 if self.gpu.capability[0] in FASTEST_GENERATIONS else 2)

    @property
    def reports_cache_usage(self) -> bool:
        """The PyTorch backend, which alone has a warm-up, gives Triton no figures about its KV cache."""
        return not self.manifest.warm_up

    @property
    def serving_memory_bytes(self) -> int:
        """Once the model is loaded. A CPU image has its engine and the KV cache of a full batch there too."""
        built = self.manifest
        cache = built.max_batch_size * built.max_seq_len * built.kv_bytes_per_token
        held = 2 * GIB * (1 + self.gpus) if self.gpus else self.engine_bytes + built.runtime_bytes_per_gpu + cache
        more_workers = max(self._number_in("TRTBAKE_WORKERS") - (GPU_WORKERS if self.gpus else 1), 0)
        return 2 * GIB + held + built.adapters_host_bytes + more_workers * BYTES_PER_WORKER + self.shared_memory_bytes

    @property
    def memory_request_bytes(self) -> int:
        """It covers loading, as a node that runs short first ends the pods that use more than they asked for.

        All ranks load at once, and each may hold its whole engine on the way to its GPU. The PyTorch backend reads
        the whole checkpoint ahead, and its ranks map the same pages. A split engine is joined on disk.
        """
        return self.serving_memory_bytes + (self.engine_bytes if self.gpus else 0)

    @property
    def memory_limit_bytes(self) -> int:
        """The engine's size is known, and the rest is a rule of thumb that gets a margin."""
        return 2 * self.serving_memory_bytes + self.engine_bytes

    @property
    def load_seconds(self) -> int:
        """Joining reads and writes each byte, and loading reads it again."""
        reading = ceil((self.engine_bytes + 2 * self.record.join_bytes) / DISK_BYTES_PER_SECOND)
        return self._number_in(LOAD_TIMEOUT, FIXED_SECONDS + reading + (KERNEL_SECONDS if self.manifest.warm_up else 0))

    @property
    def start_seconds(self) -> int:
        """Longer than the entrypoint's own deadline, whose message says more than a killed container."""
        return self.load_seconds + 60

    @property
    def rollout_seconds(self) -> int:
        return pull_seconds(self.record.image_bytes) + self.start_seconds + self.stop_seconds

    @property
    def stop_seconds(self) -> int:
        return self.drain_seconds + STOP_MARGIN_SECONDS + 5

    def environment(self, *, with_key: bool) -> dict[str, str]:
        own = {
            DRAIN: str(self.drain_seconds),
            LOAD_TIMEOUT: str(self.load_seconds),
            **({"TRTBAKE_JOIN_DIR": JOIN_FOLDER} if self.join_bytes else {}),
            **({"TRTBAKE_API_KEY_FILE": f"{KEY_FOLDER}/{KEY_NAME}"} if with_key else {}),
        }
        return own | {name: value for name, value in self.variables.items() if name not in own}
