"""Copy or quantize a checkpoint, warm it up, and serve it with Triton models of our own over `tensorrt_llm.LLM`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from trtbake import assets
from trtbake.compiler.executor import Step
from trtbake.compiler.platform import Platform
from trtbake.compiler.program.warm_up import NOT_KEPT
from trtbake.compiler.workspace import Workspace
from trtbake.errors import Problem, ProblemsFound, TrtbakeError
from trtbake.files import size_text
from trtbake.model.adapter import Adapter
from trtbake.model.model import Model
from trtbake.progress import warn
from trtbake.recipe import calibration
from trtbake.recipe.schema import Calibration, Settings
from trtbake.toolchains.design import Driver, EngineDesign, Limits, Shards, Target
from trtbake.toolchains.interface import Rule, Serving, SubstituteBase
from trtbake.toolchains.nvidia import base, fit
from trtbake.toolchains.nvidia.releases import BASE_LAYERS, RELEASES, driver_for
from trtbake.toolchains.nvidia.sizing import BLOCK_TOKENS
from trtbake.toolchains.pytorch import adapters, commands, formats, memory, probe, releases, rules, speculation
from trtbake.toolchains.pytorch.families import SUPPORT, implements_rope
from trtbake.toolchains.templates import OWN_ENSEMBLE
from trtbake_server.manifest import ServerRecord
from trtbake_server.pytorch.kernels import KERNELS
from trtbake_server.triton import FOR_SPAWNING

PACKAGE = assets.SERVER_PACKAGE / "pytorch"
REQUIREMENTS = PACKAGE / "requirements.txt"
# The folder of `lib` that TensorRT-LLM's processes see. The rest would shadow the base's packages.
NEWER = "newer"


class PytorchToolchain:
    name = "pytorch"
    backend: str | None = "pytorch"
    engine = "TensorRT-LLM (PyTorch)"
    serves_on_gpu = True
    merges_adapters = False
    compiling_libraries: str | None = NEWER
    requirements: tuple[Path, ...] = (REQUIREMENTS,)
    rules: tuple[Rule, ...] = (rules.problems,)
    server = ServerRecord(
        command=[base.TRITON],
        # Triton's Python models ignore PYTHONPATH, and the workers that they start are interpreters of their own.
        environment={
            "TRTBAKE_MODEL_PATH": f"{{root}}/entrypoint:{{root}}/lib/{NEWER}",
            "PYTHONPATH": f"{{root}}/lib/{NEWER}",
            **FOR_SPAWNING,
        },
        base_entrypoint=base.ENTRYPOINT,
        spawns_workers=True,
    )
    binding_versions: tuple[str, ...] = ("tensorrt_llm", "triton")
    substitute_base: SubstituteBase | None = None

    def reads(self, model: Model) -> bool:
        loads_format = not model.prequantized or formats.source_format(model) is not None
        return model.shape.architecture in SUPPORT and loads_format and implements_rope(model.shape)

    def build_gpus(self, settings: Settings) -> int:
        if settings.warm_up:
            return settings.tensor_parallel * settings.pipeline_parallel
        return 1 if settings.quantization else 0

    def release(self, settings: Settings) -> str:
        return releases.release_of(settings)

    def driver(self, settings: Settings) -> Driver | None:
        return driver_for(self.release(settings))

    def base_image(self, settings: Settings) -> str:
        if problems := list(releases.unknown_release(settings)):
            raise ProblemsFound(problems)
        return RELEASES[self.release(settings)].image

    def calibration(self, target: Target) -> Calibration | None:
        return (target.settings.calibration or calibration.DEFAULT) if formats.made_format(target) else None

    def choose_limits(self, target: Target) -> Limits:
        return memory.sizing(target).choose_limits()

    def design(self, target: Target, limits: Limits) -> EngineDesign:
        parts = filter(None, (target, speculation.draft_target(target)))
        largest = max((stored.largest_tensor for part in parts if (stored := part.model.stored_bytes)), default=0)
        return EngineDesign(
            precision=formats.precision(target),
            limits=limits,
            max_prompt_tokens=commands.prompt_limit(target, limits),
            memory=memory.estimate(target, limits),
            base_image_bytes=int(RELEASES[target.release].size_gb * 1e9),
            base_layers=BASE_LAYERS,
            steps=commands.steps(target, limits),
            triton_parameters=commands.parameters(target, limits),
            evidence=releases.EVIDENCE,
            calibration=self.calibration(target),
            shards=Shards(tuple(memory.checkpoint_files(target)), largest),
            runs_on=tuple(sorted({*formats.capable_sms(target), target.gpu.sm})),
            reuse_obstacle=commands.reuse_obstacle(target, limits),
            chunks_prompts=memory.sizing(target).chunks_prompts,
            block_tokens=BLOCK_TOKENS,
            speculation=speculation.record(target),
        )

    def check_design(self, target: Target, design: EngineDesign) -> Iterator[Problem]:
        windowed = bool(memory.attention_windows(target, design.limits))
        yield from fit.problems(memory.sizing(target), design, windowed=windowed)
        yield from rules.of_design(target, design)
        if (needed := design.memory.quantizing_gpu_memory or 0) > target.ranks * target.gpu.usable_bytes:
            yield Problem(
                "quantization",
                f"quantizing takes {size_text(needed)} of GPU memory, which is more than the image's own GPUs have",
                "Build on a host with more of them, or name a checkpoint that is quantized already as `source`.",
                severity="warning",
            )

    def check_platform(self, settings: Settings, platform: Platform) -> None:
        base.installed_version(RELEASES[self.release(settings)], platform)

    def finish_libraries(self, folder: Path, platform: Platform) -> None:
        (folder / NEWER).mkdir()
        for path in [folder / "openai", *folder.glob("openai-*.dist-info")]:
            path.rename(folder / NEWER / path.name)

    def probe(self, target: Target, design: EngineDesign, workspace: Workspace) -> Sequence[Step]:
        base.require_target_cpu(target)
        if workspace.gpu:
            probe.probe(target, design, workspace, REQUIREMENTS.read_text())
        else:
            warn("without a GPU the PyTorch backend can't be imported, so nothing shows yet that the model loads")
        # The cache's share decides whether the model loads, but no kernel, so it is not in the engine key.
        share = base.flags(cache_fraction=target.settings.kv_cache_fraction)
        checkpoint, *warm_up = design.steps
        return [checkpoint, *(replace(step, command=(*step.command, *share)) for step in warm_up)]

    def compile(self, target: Target, design: EngineDesign, steps: Sequence[Step], workspace: Workspace) -> None:
        checkpoint, *warm_up = steps
        base.complete_tokenizer(workspace)
        if not workspace.is_done(checkpoint):
            base.write_calibration_text(design, workspace)
        workspace.run(checkpoint, check=lambda folder: _check_checkpoint(target, folder))
        for step in warm_up:
            workspace.run(step)
        if (note := workspace.entry / KERNELS / NOT_KEPT).exists():
            warn(f"the warm-up's kernels can't be kept, so each start compiles them: {note.read_text()}")

    def write_adapter(self, target: Target, adapter: Adapter, folder: Path) -> None:
        adapters.write(target, adapter, folder)

    def serving(self, target: Target, design: EngineDesign, entry: Path) -> Serving:
        warmed_up = "not kept" if (entry / KERNELS / NOT_KEPT).exists() else "done"
        return Serving(
            precision=design.precision,
            limits=design.limits,
            max_prompt_tokens=design.max_prompt_tokens,
            ranks=target.ranks,
            templates=(OWN_ENSEMBLE, PACKAGE / "templates"),
            triton_parameters=design.triton_parameters,
            guided_decoding=True,
            warm_up=warmed_up if target.settings.warm_up else "skipped",
        )


def _check_checkpoint(target: Target, folder: Path) -> None:
    """Without that file the loader would take the quantized weights for 16 bits."""
    if formats.made_format(target) and not (folder / "hf_quant_config.json").is_file():
        raise TrtbakeError("ModelOpt's checkpoint lacks hf_quant_config.json", probe.ANOTHER_RELEASE)
