"""Plans as JSON. Every item has the same keys, with null for what could not be worked out."""

from collections.abc import Iterable
from dataclasses import asdict
from itertools import groupby
from typing import Any

from trtbake.errors import Problem, ProblemsFound, Refused
from trtbake.model.adapter import Adapter
from trtbake.plan.advice import has_small_cache
from trtbake.plan.alternatives import Alternative, alternatives
from trtbake.plan.layers import estimate, way_around_splitting
from trtbake.plan.plan import Plan
from trtbake.plan.survey import Outcome, Unplanned
from trtbake.toolchains.design import EngineDesign
from trtbake_server.manifest import adapter_id

UNKNOWN: dict[str, Any] = {
    **dict.fromkeys(("gpu", "gpus", "parameters", "engine_key", "precision", "limits", "evidence", "image_bytes")),
    **dict.fromkeys(("weights_bytes_per_gpu", "activations_bytes_per_gpu", "kv_bytes_per_token")),
    **dict.fromkeys(("kv_cache_tokens", "build_host_memory_bytes", "build_disk_bytes")),
    **dict.fromkeys(("layers", "join_bytes", "backend", "triton", "build_gpu_memory_bytes", "checkpoint_bytes")),
    **dict.fromkeys(("driver", "model_context", "full_length_requests", "prefix_caching")),
    **dict.fromkeys(("base_model", "speculation", "adapters_bytes_per_gpu", "adapters_host_bytes")),
    "adapters": [],
    "locked": False,
    "weights_checked": False,
    "chosen": [],
    "commands": [],
    "triton_parameters": {},
}


def chosen_limits(plan: Plan, design: EngineDesign) -> list[str]:
    return [name for name in asdict(design.limits) if getattr(plan.target.settings, name) is None]


def is_locked(plan: Plan) -> bool:
    """Whether every input is pinned, so that `engine_key` is the one that a build will use."""
    data_known = not (plan.design and plan.design.calibration) or plan.calibration_data is not None
    models_known = all(files.snapshot.complete for files in plan.target.compiled_files.values())
    return plan.base_identity.startswith("sha256:") and models_known and data_known


def image_bytes(design: EngineDesign) -> int:
    return design.base_image_bytes + design.memory.engine_all_ranks


def adapter_bytes(adapter: Adapter) -> int:
    return sum(tensor.bits for tensor in adapter.tensors.values()) // 8


def problem_json(problem: Problem) -> dict[str, Any]:
    keys = ("severity", "field", "reason", "fix", "change", "location")
    return {key: getattr(problem, key) for key in keys}


def outcome_json(outcome: Outcome) -> dict[str, Any]:
    problems = [problem_json(problem) for problem in outcome.problems]
    if isinstance(outcome, Unplanned):
        return {"name": outcome.name, "ok": False, "problems": problems, **UNKNOWN}
    target = outcome.target
    item = {"name": target.recipe.name, "ok": outcome.ok, "problems": problems, **UNKNOWN}
    item |= {
        "backend": target.toolchain.backend,
        "triton": target.release,
        "driver": asdict(driver) if (driver := target.toolchain.driver(target.settings)) else None,
        "model_context": target.shape.context,
        "gpu": target.gpu.name,
        "gpus": target.serving_gpus,
        "parameters": target.shape.parameters,
        "weights_checked": target.model.comparison is not None,
        "base_model": target.model.snapshot.source if target.model.merged else None,
        "adapters": [
            {"name": name, "id": adapter_id(name), "rank": adapter.rank, "bytes": adapter_bytes(adapter)}
            for name, adapter in target.adapters.items()
        ],
    }
    if design := outcome.design:
        item |= {
            **_capacity_json(outcome, design),
            "chosen": chosen_limits(outcome, design),
            "activations_bytes_per_gpu": design.memory.activations,
            "kv_bytes_per_token": design.memory.kv_bytes_per_token_all_ranks,
            "build_host_memory_bytes": design.memory.build_host_memory,
            "build_gpu_memory_bytes": design.memory.quantizing_gpu_memory,
            "checkpoint_bytes": design.shards and design.memory.engine_all_ranks,
            "build_disk_bytes": outcome.build_disk,
            "image_bytes": image_bytes(design),
            "evidence": design.evidence,
            "adapters_bytes_per_gpu": design.memory.adapters,
            "adapters_host_bytes": design.memory.adapters_host,
            "speculation": design.speculation and asdict(design.speculation),
        }
    if design and outcome.ok:
        item |= {
            "commands": [list(step.command) for step in design.steps],
            "triton_parameters": dict(design.triton_parameters),
            "engine_key": outcome.engine_key,
            "locked": is_locked(outcome),
            **_layers_json(outcome),
        }
    return item


def _capacity_json(plan: Plan, design: EngineDesign) -> dict[str, Any]:
    return {
        "precision": asdict(design.precision),
        "limits": {**asdict(design.limits), "max_prompt_tokens": design.max_prompt_tokens},
        "weights_bytes_per_gpu": design.memory.weights,
        "kv_cache_tokens": design.memory.kv_cache_tokens,
        "full_length_requests": design.full_requests,
        "prefix_caching": plan.prefix_caching,
    }


def _alternatives_json(outcome: Outcome) -> list[dict[str, Any]]:
    def item(way: Alternative) -> dict[str, Any]:
        target = way.plan.target
        place = {"change": dict(way.change), "gpu": target.gpu.name, "gpus": target.serving_gpus}
        return place | _capacity_json(way.plan, way.plan.accepted) | {"small_cache": has_small_cache(way.plan)}

    return [] if isinstance(outcome, Unplanned) else [item(way) for way in alternatives(outcome)]


def _layers_json(plan: Plan) -> dict[str, Any]:
    expected = estimate(plan)
    layers = {
        "limit_bytes": expected.limit.size,
        "added": expected.added_layers,
        "engine_bytes": expected.engine_layers,
        "advice": way_around_splitting(plan) if expected.join_bytes else None,
    }
    return {"layers": layers, "join_bytes": expected.join_bytes}


def survey_json(outcomes: Iterable[Outcome], *, with_alternatives: bool) -> dict[str, Any]:
    def item(outcome: Outcome) -> dict[str, Any]:
        return outcome_json(outcome) | ({"alternatives": _alternatives_json(outcome)} if with_alternatives else {})

    return {"models": list(map(item, outcomes)), "problems": []}


def refusal_json(error: Refused, *, with_alternatives: bool) -> dict[str, Any]:
    """For a catalogue that can't be loaded. Problems that belong to no one model are listed at the top."""
    problems = error.problems if isinstance(error, ProblemsFound) else (Problem("", error.reason, error.fix),)
    groups = groupby(sorted(problems, key=lambda problem: problem.model), key=lambda problem: problem.model)
    by_model = {name: tuple(group) for name, group in groups}
    general = [problem_json(problem) for problem in by_model.pop("", ())]
    outcomes = [Unplanned(*group) for group in by_model.items()]
    return survey_json(outcomes, with_alternatives=with_alternatives) | {"problems": general}
