"""The plan: every setting stated once, for the compiler, the Triton models and the labels to read."""

from dataclasses import dataclass
from functools import cached_property

from trtbake.compiler.executor import COMPILE_FORMAT
from trtbake.errors import Problem
from trtbake.files import fingerprint
from trtbake.model.snapshot import Snapshot
from trtbake.recipe.inputs import SOURCE
from trtbake.toolchains.design import EngineDesign, FileSet, Target


@dataclass(frozen=True)
class Plan:
    target: Target
    problems: tuple[Problem, ...]
    # None where a problem came up before anything could be sized.
    design: EngineDesign | None
    # The base image's digest. Until that is known its name stands here, and the engine key is provisional.
    base_identity: str = ""
    calibration_data: Snapshot | None = None

    @property
    def ok(self) -> bool:
        return not any(problem.severity == "error" for problem in self.problems)

    @property
    def accepted(self) -> EngineDesign:
        assert self.design and self.ok, "only a plan without errors can be built"
        return self.design

    @property
    def prefix_caching(self) -> bool:
        return bool(self.design and not self.design.reuse_obstacle and self.target.settings.prefix_caching is not False)

    @property
    def build_disk(self) -> int:
        """With the copy of the weights that an adapter is merged into."""
        assert self.design
        model = self.target.model
        copy = model.stored_bytes.total if model.stored_bytes else 2 * model.shape.parameters
        merges = model.merged or (self.target.adapters and self.target.toolchain.merges_adapters)
        return self.design.memory.build_disk + (copy if merges else 0)

    @cached_property
    def engine_key(self) -> str:
        """A hash of all that reaches the compiler, and of nothing else."""
        target, design = self.target, self.accepted
        files = {key: named.contents for key, named in target.compiled_files.items()}
        inputs = {
            "format": COMPILE_FORMAT,
            "base": self.base_identity,
            "gpu": [target.gpu.name, target.gpu.capability, target.gpu.sm_count, target.gpu.memory_mib],
            "files": files.pop(SOURCE),
            **files,
            "remote_code": target.runs_remote_code,
            "commands": [step.command for step in design.steps],
            "other": design.other_inputs,
        }
        if asked := design.calibration:
            data = self.calibration_data
            text = list(FileSet(data, None, list(data.files)).contents.values()) if data else asked.model_dump()
            inputs["calibration"] = [text, asked.column, asked.samples]
        return fingerprint(inputs)
