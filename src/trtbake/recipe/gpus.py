"""GPUs that an engine can be compiled for. The figures and their sources are in gpus.toml."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

from trtbake.recipe.spellings import gpu_name
from trtbake_server.driver import Device

AUTO = "auto"
# The driver keeps some of what nvidia-smi shows as total: 354 to 763 MiB in the table's sources.
DRIVER_RESERVE_MIB = 768


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    sm_count: int
    memory_mib: int
    smi_names: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    nvlink: bool = False
    # Whether it comes only with an Arm CPU.
    arm: bool = False
    # Whether `auto` takes the card's own reading of its memory, as it did before the card had a row.
    auto_reads_memory: bool = False

    @property
    def sm(self) -> int:
        """The compute capability as TensorRT-LLM writes it: 89 for 8.9."""
        return self.capability[0] * 10 + self.capability[1]

    @property
    def usable_bytes(self) -> int:
        return (self.memory_mib - DRIVER_RESERVE_MIB) << 20

    def is_like(self, device: Device) -> bool:
        return device.is_of_kind(self.capability, self.sm_count, self.memory_mib)

    def __str__(self) -> str:
        return f"{self.name} (sm_{self.sm}, {self.sm_count} SMs, {self.memory_mib / 1024:.0f} GiB)"


def parse_capability(text: str) -> tuple[int, int]:
    major, minor = text.split(".")
    return int(major), int(minor)


CPU = Gpu("cpu", (0, 0), 0, 0)
GPUS = {
    name: Gpu(
        name,
        parse_capability(row["capability"]),
        row["sm_count"],
        row["memory_mib"],
        tuple(row["smi_names"]),
        tuple(row.get("aliases", ())),
        row.get("nvlink", False),
        row.get("arm", False),
        row.get("auto_reads_memory", False),
    )
    for name, row in tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["gpus"].items()
}
OTHER_NAMES = {other: gpu.name for gpu in GPUS.values() for other in (*gpu.aliases, *map(gpu_name, gpu.smi_names))}


def known_names() -> list[str]:
    return [AUTO, CPU.name, *GPUS, *OTHER_NAMES]


def exact_name(name: str, described: Mapping[str, Gpu]) -> str:
    return name if name in described else OTHER_NAMES.get(name, name)


def find(name: str, described: Mapping[str, Gpu]) -> Gpu | None:
    return {**GPUS, CPU.name: CPU, **described}.get(exact_name(name, described))


def unknown(name: str, known: Iterable[str]) -> tuple[str, str]:
    """The reason and the fix for a name that is in no table."""
    if name in ("t4", "tesla-t4", "v100", "p100"):
        return f"TensorRT-LLM has dropped the {name.upper()}", "Choose a newer GPU, such as `l4` or `a10`."
    hint = "".join(f"Did you mean `{close}`? " for close in get_close_matches(name, list(known), n=1))
    hint = hint or f"It has {', '.join(GPUS)}. "
    describe = "Describe another under `gpus:`, with its `capability`, `sm_count` and `memory_mib`."
    return f"`{name}` is not in the GPU table", f"{hint}{describe}"


def identify(device: Device, described: Mapping[str, Gpu]) -> Gpu:
    """The row for a GPU that is present. One without a row is described by its own readings."""
    memory_mib = (device.memory_bytes >> 20) + DRIVER_RESERVE_MIB
    for gpu in (*described.values(), *(row for row in GPUS.values() if device.name in row.smi_names)):
        if gpu.is_like(device):
            return replace(gpu, memory_mib=memory_mib) if gpu.auto_reads_memory else gpu
    name = gpu_name(device.name)
    if name in GPUS or name in OTHER_NAMES:
        name += f"-{device.sm_count}sm"  # A slice or an unlisted variant must not take the full card's tag.
    return Gpu(name, device.capability, device.sm_count, memory_mib)
