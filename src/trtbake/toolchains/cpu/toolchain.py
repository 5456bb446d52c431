"""Convert to CTranslate2, and serve with the Triton server from NVIDIA's nvidia-pytriton wheel."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from trtbake import assets
from trtbake.compiler.executor import ENTRY_DIR, MODEL_DIR, PROGRAM_DIR, Step
from trtbake.compiler.platform import Platform
from trtbake.compiler.workspace import Workspace
from trtbake.errors import Problem, Refused
from trtbake.files import fingerprint
from trtbake.model.adapter import Adapter
from trtbake.recipe.schema import Calibration, Settings
from trtbake.toolchains.cpu import apt_base
from trtbake.toolchains.cpu.rules import RULES
from trtbake.toolchains.design import Driver, EngineDesign, Limits, Memory, Obstacle, Precision, Target
from trtbake.toolchains.interface import ALL_LIBRARIES, Rule, Serving, SubstituteBase
from trtbake.toolchains.templates import OWN_ENSEMBLE
from trtbake_server.manifest import ADAPTERS, ROOT, ServerRecord

TEMPLATES = (OWN_ENSEMBLE, assets.SERVER_PACKAGE / "cpu" / "templates")
REQUIREMENTS = assets.SERVER_PACKAGE / "cpu" / "requirements.txt"
# Apart from those, which convert the model and so are in its engine's key.
GUIDE_REQUIREMENTS = assets.SERVER_PACKAGE / "cpu" / "guide-requirements.txt"
# Triton 2.51 needs numpy 1, which has no wheels for later versions.
PYTHONS = ((3, 11), (3, 12))
OLDEST_GLIBC = (2, 35)
TRITON = "pytriton/tritonserver"
# Debian, and Python's three steps on it.
BASE_LAYERS = 4
USUAL_BATCH = 16
# Attention on the CPU takes memory with the square of the prompt's length.
USUAL_SEQUENCE = 2048


class CpuToolchain:
    name = "cpu"
    backend: str | None = None
    engine = "CTranslate2"
    serves_on_gpu = False
    merges_adapters = True
    compiling_libraries: str | None = ALL_LIBRARIES
    requirements: tuple[Path, ...] = (REQUIREMENTS, GUIDE_REQUIREMENTS)
    rules: tuple[Rule, ...] = RULES
    server = ServerRecord(
        command=[f"{{root}}/lib/{TRITON}/bin/tritonserver", f"--backend-directory={{root}}/lib/{TRITON}/backends"],
        # Triton embeds Python, and must find the one that the libraries were fetched for.
        environment={
            "TRTBAKE_MODEL_PATH": "{root}/entrypoint:{root}/lib",
            "LD_LIBRARY_PATH": "{python}/lib",
            "PATH": "{python}/bin:/usr/bin:/bin",
        },
        base_entrypoint=None,
    )
    binding_versions: tuple[str, ...] = ()
    substitute_base: SubstituteBase | None = SubstituteBase(apt_base.NAME, apt_base.make)

    def build_gpus(self, settings: Settings) -> int:
        return 0

    def release(self, settings: Settings) -> str:
        return "24.10"  # The release that Triton 2.51 belongs to.

    def driver(self, settings: Settings) -> Driver | None:
        return None

    def base_image(self, settings: Settings) -> str:
        return "docker.io/library/python:3.12-slim-bookworm"

    def calibration(self, target: Target) -> Calibration | None:
        return None

    def choose_limits(self, target: Target) -> Limits:
        shape = target.shape
        length = target.settings.max_seq_len or min(
            USUAL_SEQUENCE, shape.sliding_window or shape.context, shape.context
        )
        return Limits(target.settings.max_batch_size or USUAL_BATCH, length, length)

    def design(self, target: Target, limits: Limits) -> EngineDesign:
        shape, settings = target.shape, target.settings
        weights = shape.parameters * (1 if settings.quantization else 4)
        per_token = 2 * shape.layers * shape.kv_heads * shape.head_size * 4
        copies = len(target.adapters) * weights
        tokens = limits.max_batch_size * limits.max_seq_len
        script = ("python3", f"{PROGRAM_DIR}/trtbake/compiler/cpu_convert.py", "--model_dir", MODEL_DIR)
        output = ("--output_dir", f"{ENTRY_DIR}/engine", "--weight_type", settings.quantization or "float32")
        return EngineDesign(
            precision=Precision("float32", settings.quantization),
            limits=limits,
            max_prompt_tokens=limits.max_seq_len - 1,
            memory=Memory(
                capacity=weights + copies + tokens * per_token,
                weights=weights,
                activations=0,
                overhead=0,
                kv_cache=tokens * per_token,
                kv_cache_tokens=tokens,
                kv_bytes_per_token_all_ranks=per_token,
                engine_all_ranks=weights,
                build_host_memory=6 * shape.parameters,
                build_disk=2 * shape.parameters + weights + copies,
                adapters=copies,
            ),
            base_image_bytes=0,
            base_layers=BASE_LAYERS,
            steps=(Step("convert", (*script, *output), f"{ENTRY_DIR}/engine"),),
            triton_parameters={
                "triton_max_batch_size": str(limits.max_batch_size),
                "max_seq_len": str(limits.max_seq_len),
                "decoupled_mode": str(settings.streaming).lower(),
                "engine_dir": f"{ROOT}/engine",
                "adapters_dir": f"{ROOT}/{ADAPTERS}",
                "tokenizer_dir": f"{ROOT}/tokenizer",
            },
            evidence="trtbake's own tests build and run this engine",
            other_inputs={"libraries": fingerprint(REQUIREMENTS.read_text())},
            reuse_obstacle=Obstacle("gpu", "the CPU engine has none"),
        )

    def check_design(self, target: Target, design: EngineDesign) -> Iterable[Problem]:
        return ()

    def check_platform(self, settings: Settings, platform: Platform) -> None:
        if platform.python not in PYTHONS or platform.glibc < OLDEST_GLIBC or not platform.shared_libpython:
            raise Refused(
                f"{platform.name} can't run the CPU toolchain's Triton: it has Python {platform.python_text}"
                f"{'' if platform.shared_libpython else ' without libpython'} and glibc {platform.glibc_text}",
                "It needs Python 3.11 or 3.12 with its shared library, and glibc 2.35 or later. Docker and the "
                "default base provide them.",
            )

    def finish_libraries(self, folder: Path, platform: Platform) -> None:
        stubs = folder / TRITON / "python_backend_stubs"
        shutil.copy(stubs / platform.python_text / "triton_python_backend_stub", folder / TRITON / "backends/python")
        shutil.rmtree(stubs)

    def probe(self, target: Target, design: EngineDesign, workspace: Workspace) -> Sequence[Step]:
        return design.steps

    def compile(self, target: Target, design: EngineDesign, steps: Sequence[Step], workspace: Workspace) -> None:
        for step in steps:
            workspace.run(step)

    def write_adapter(self, target: Target, adapter: Adapter, folder: Path) -> None:
        raise AssertionError("a served adapter is a merged copy of this engine")

    def serving(self, target: Target, design: EngineDesign, entry: Path) -> Serving:
        return Serving(
            precision=design.precision,
            limits=design.limits,
            max_prompt_tokens=design.max_prompt_tokens,
            ranks=1,
            # They ship with trtbake, so they are never older than the entrypoint that they call.
            templates=TEMPLATES,
            triton_parameters=design.triton_parameters,
            guided_decoding=True,
        )
