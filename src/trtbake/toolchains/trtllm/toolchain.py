"""Convert or quantize, run trtllm-build, and keep the base image's own Triton models."""

import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from trtbake.compiler.executor import ENTRY_DIR, WORK_DIR, Step
from trtbake.compiler.platform import Platform
from trtbake.compiler.workspace import Workspace
from trtbake.errors import Problem, ProblemsFound, TrtbakeError
from trtbake.files import fresh_folder
from trtbake.model.adapter import Adapter
from trtbake.model.model import Model
from trtbake.progress import warn
from trtbake.recipe.schema import Calibration, Settings
from trtbake.toolchains.design import Driver, EngineDesign, Limits, Target
from trtbake.toolchains.interface import Rule, Serving, SubstituteBase
from trtbake.toolchains.nvidia import base, fit
from trtbake.toolchains.nvidia.releases import BASE_LAYERS, RELEASES, driver_for
from trtbake.toolchains.nvidia.sizing import BLOCK_TOKENS, max_prompt_tokens
from trtbake.toolchains.trtllm import (
    adapter_files,
    commands,
    lookahead,
    lora,
    memory,
    parameters,
    precision,
    probe,
    read_back,
)
from trtbake.toolchains.trtllm.families import SUPPORT
from trtbake.toolchains.trtllm.rules import problems, support
from trtbake_server.manifest import ServerRecord

GRAMMAR_TOOL = "/app/examples/generate_xgrammar_tokenizer_info.py"
# The qwen and gpt converters read this many rows, whatever they are told.
CONVERTER_ROWS = 512


class TrtllmToolchain:
    name = "trtllm"
    backend: str | None = "tensorrt"
    engine = "TensorRT-LLM"
    serves_on_gpu = True
    merges_adapters = False
    compiling_libraries: str | None = None
    requirements: tuple[Path, ...] = ()
    rules: tuple[Rule, ...] = (problems,)
    server = ServerRecord([base.TRITON], {}, base.ENTRYPOINT)
    binding_versions: tuple[str, ...] = ("tensorrt", "tensorrt_llm", "triton")
    substitute_base: SubstituteBase | None = None

    def knows(self, model: Model) -> bool:
        return model.shape.architecture in SUPPORT

    def reads(self, model: Model) -> bool:
        return (
            self.knows(model)
            and precision.converter_reads_format(model)
            and support.converter_implements_rope(model.shape)
        )

    def build_gpus(self, settings: Settings) -> int:
        return 1

    def release(self, settings: Settings) -> str:
        return settings.triton

    def driver(self, settings: Settings) -> Driver | None:
        return driver_for(self.release(settings))

    def base_image(self, settings: Settings) -> str:
        if found := list(support.unknown_release(settings)):
            raise ProblemsFound(found)
        return RELEASES[settings.triton].image

    def calibration(self, target: Target) -> Calibration | None:
        return commands.calibration_of(target)

    def choose_limits(self, target: Target) -> Limits:
        return memory.sizing(target).choose_limits()

    def design(self, target: Target, limits: Limits) -> EngineDesign:
        paged, release = precision.paged_context(target), RELEASES[target.settings.triton]
        return EngineDesign(
            precision=precision.precision(target),
            limits=limits,
            max_prompt_tokens=max_prompt_tokens(limits, chunked=paged),
            memory=memory.estimate(target, limits),
            base_image_bytes=int(release.size_gb * 1e9),
            base_layers=BASE_LAYERS,
            steps=commands.steps(target, limits),
            triton_parameters=parameters.parameters(target, limits, paged_context=paged),
            evidence=release.evidence,
            calibration=self.calibration(target),
            reuse_obstacle=parameters.reuse_obstacle(target, limits),
            chunks_prompts=paged,
            block_tokens=BLOCK_TOKENS,
            speculation=lookahead.record(target),
        )

    def check_design(self, target: Target, design: EngineDesign) -> Iterator[Problem]:
        windowed = bool(parameters.attention_windows(target, design.limits))
        return fit.problems(memory.sizing(target), design, windowed=windowed)

    def check_platform(self, settings: Settings, platform: Platform) -> None:
        probe.check_versions(settings, platform)

    def finish_libraries(self, folder: Path, platform: Platform) -> None:
        """The base has all that serves the engine."""

    def probe(self, target: Target, design: EngineDesign, workspace: Workspace) -> Sequence[Step]:
        base.require_target_cpu(target)
        return probe.probe(target, design, workspace)

    def compile(self, target: Target, design: EngineDesign, steps: Sequence[Step], workspace: Workspace) -> None:
        convert, build = steps
        base.complete_tokenizer(workspace)
        fresh_folder(workspace.entry / "templates")
        workspace.ask("copy", {f"{probe.TEMPLATES_DIR}/{m}": f"{ENTRY_DIR}/templates/{m}" for m in probe.MODELS})
        if target.settings.adapters:
            for template in (workspace.entry / "templates").glob("*/config.pbtxt"):
                template.write_text(lora.without_request_weights(template.read_text()))
        if not workspace.is_done(convert):
            by_converter = precision.tool(target) == "converter"
            base.write_calibration_text(design, workspace, least_rows=CONVERTER_ROWS if by_converter else 0)
        workspace.run(convert, check=lambda folder: read_back.check_checkpoint(target, folder))
        workspace.run(build, check=lambda folder: read_back.check_engine(target, folder))
        if not design.speculation:
            _prepare_guided_decoding(workspace)

    def write_adapter(self, target: Target, adapter: Adapter, folder: Path) -> None:
        adapter_files.write(adapter, folder)

    def serving(self, target: Target, design: EngineDesign, entry: Path) -> Serving:
        return read_back.serving(target, design, entry)


def _prepare_guided_decoding(workspace: Workspace) -> None:
    """The C++ backend can't start guided decoding without this file. The engine is kept either way."""
    template = (workspace.entry / "templates" / "tensorrt_llm" / "config.pbtxt").read_text()
    if not all(f"${{{name}}}" in template for name in parameters.GUIDED_DECODING):
        return

    def check(folder: Path) -> None:
        found = json.loads((folder / parameters.GRAMMAR_FILE).read_text())
        if missing := {"encoded_vocab", "tokenizer_str", "stop_token_ids"} - found.keys():
            raise ValueError(f"its file lacks {', '.join(sorted(missing))}")

    output = f"{WORK_DIR}/grammar"
    command = ("python3", GRAMMAR_TOOL, "--model_dir", f"{ENTRY_DIR}/tokenizer", "--output_dir", output)
    try:
        workspace.run(Step("grammar", command, output), check=check)
    except (TrtbakeError, FileNotFoundError, ValueError) as error:
        warn(f"guided decoding is off in this image: {getattr(error, 'reason', error)}")
    else:
        shutil.copy(workspace.folder / "grammar" / parameters.GRAMMAR_FILE, workspace.entry / "tokenizer")
