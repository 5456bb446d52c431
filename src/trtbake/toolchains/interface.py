"""What the rest of trtbake asks of a toolchain, in the order in which it asks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from trtbake.compiler.executor import Step
from trtbake.compiler.platform import Platform
from trtbake.compiler.workspace import Workspace
from trtbake.errors import Problem
from trtbake.model.adapter import Adapter
from trtbake.recipe.schema import Calibration, Settings
from trtbake.toolchains.design import Driver, EngineDesign, Limits, Precision, Target
from trtbake_server.manifest import ServerRecord

if TYPE_CHECKING:  # Its client is slow to import, and `plan` does not need it.
    from trtbake.oci.docker import Docker

Rule = Callable[[Target], Iterable[Problem]]
ALL_LIBRARIES = "."


@dataclass(frozen=True)
class Serving:
    """How to serve a built engine. Where the engine differs from the plan, this follows the engine."""

    precision: Precision
    limits: Limits
    max_prompt_tokens: int
    ranks: int
    # Folders of Triton models whose config.pbtxt files still have their placeholders.
    templates: Sequence[Path]
    triton_parameters: Mapping[str, str]
    guided_decoding: bool = False
    # As in the manifest.
    warm_up: str | None = None


@dataclass(frozen=True)
class SubstituteBase:
    name: str
    # Makes it in Docker's store, and gives its id.
    make: Callable[["Docker"], str]


class Toolchain(Protocol):
    name: str
    # The value of `backend` that chooses it.
    backend: str | None
    # What runs the model, as the labels name it.
    engine: str
    serves_on_gpu: bool
    # Whether a served adapter is a merged copy of the engine, so that `write_adapter` is never called.
    merges_adapters: bool
    # The folder of the image's own libraries that compiling imports, if any.
    compiling_libraries: str | None
    # Hash-locked libraries that an image gets besides the entrypoint's.
    requirements: tuple[Path, ...]
    rules: tuple[Rule, ...]
    # How an image starts Triton.
    server: ServerRecord
    # What must have the same version where an engine is served as where it was compiled.
    binding_versions: tuple[str, ...]
    # Takes the default base's place on a host that can't pull that.
    substitute_base: SubstituteBase | None

    def build_gpus(self, settings: Settings) -> int:
        """How many GPUs of the target's kind a build needs at least."""

    def release(self, settings: Settings) -> str:
        """The Triton release, as YY.MM."""

    def driver(self, settings: Settings) -> Driver | None:
        """None on the CPU, and for a release that is not known."""

    def base_image(self, settings: Settings) -> str:
        """The base, where `base_image` names no mirror."""

    def calibration(self, target: Target) -> Calibration | None:
        """The sample text that compiling needs, if any."""

    def choose_limits(self, target: Target) -> Limits:
        """The user's limits, with those left out chosen to fit. Only for a target that passed the rules."""

    def design(self, target: Target, limits: Limits) -> EngineDesign: ...

    def check_design(self, target: Target, design: EngineDesign) -> Iterable[Problem]: ...

    def check_platform(self, settings: Settings, platform: Platform) -> None:
        """Refuse a base that can't compile or serve this toolchain's engines."""

    def finish_libraries(self, folder: Path, platform: Platform) -> None:
        """Adjust the unpacked libraries for the platform."""

    def probe(self, target: Target, design: EngineDesign, workspace: Workspace) -> Sequence[Step]:
        """Check the plan against the base's own tools, before any download. Returns the steps to run."""

    def compile(self, target: Target, design: EngineDesign, steps: Sequence[Step], workspace: Workspace) -> None:
        """Fill the workspace's entry with `engine/`, and whatever else `serving` needs of the base."""

    def write_adapter(self, target: Target, adapter: Adapter, folder: Path) -> None:
        """Fill the empty folder with what the backend loads, on this machine and to the same bytes each time."""

    def serving(self, target: Target, design: EngineDesign, entry: Path) -> Serving: ...
