"""Compare what NVIDIA's tools wrote with what they were asked for."""

import json
from pathlib import Path
from typing import Any

from trtbake.errors import TrtbakeError
from trtbake.progress import warn
from trtbake.toolchains.design import EngineDesign, Limits, Precision, Target
from trtbake.toolchains.interface import Serving
from trtbake.toolchains.nvidia.adapters import MODULES, padded
from trtbake.toolchains.nvidia.sizing import max_prompt_tokens
from trtbake.toolchains.trtllm import lookahead, lora, parameters, precision
from trtbake.toolchains.trtllm.families import family_of
from trtbake.toolchains.trtllm.methods import METHODS

ANOTHER_RELEASE = "Read the tool's output above. Try another `triton` release, and please report this."


def _config(folder: Path, suffix: str, ranks: int) -> Any:
    """The folder's config.json, once there is a file for every rank. A tool can exit 0 without them."""
    expected = ["config.json", *(f"rank{rank}.{suffix}" for rank in range(ranks))]
    if missing := [name for name in expected if not (folder / name).is_file()]:
        raise TrtbakeError(f"the {folder.name} lacks {', '.join(missing)}", ANOTHER_RELEASE)
    return json.loads((folder / "config.json").read_text())


def check_checkpoint(target: Target, folder: Path) -> None:
    """A checkpoint that lost its rope settings builds and loads, and then writes nonsense."""
    config, shape = _config(folder, "safetensors", target.ranks), target.shape
    base, scaling = config.get("rotary_base"), config.get("rotary_scaling") or {}
    factor = shape.rope_scaling.get("factor") if shape.rope_scaling else None
    if shape.rope_theta and base and float(base) != float(shape.rope_theta):
        difference = f"the rope base {base} instead of {shape.rope_theta}"
    elif shape.rope_scaling and family_of(shape) != "phi" and (not scaling or scaling.get("factor", factor) != factor):
        difference = f"the rope scaling {scaling or None} instead of {shape.rope_scaling}"
    else:
        return
    raise TrtbakeError(f"the converted checkpoint has {difference}, so its answers would be wrong", ANOTHER_RELEASE)


def check_engine(target: Target, folder: Path) -> None:
    _config(folder, "engine", target.ranks)


def _require_features(target: Target, model: dict[str, Any], build: dict[str, Any]) -> None:
    """No image can follow these differences. Without its plugin, the backend answers for an adapter as the base."""
    if target.settings.adapters:
        built = build.get("lora_config") or {}
        if not (
            build.get("plugin_config", {}).get("lora_plugin")
            and model.get("dtype") == lora.DTYPE
            and built.get("max_lora_rank") == padded(target.settings.max_adapter_rank)
            and set(built.get("lora_target_modules") or ()) == {MODULES[name] for name in lora.modules(target)}
        ):
            raise TrtbakeError("the engine is not built for the adapters that were asked for", ANOTHER_RELEASE)
    if target.settings.speculation and build.get("max_draft_len") != lookahead.draft_length(target):
        raise TrtbakeError("the engine is not built for the lookahead that was asked for", ANOTHER_RELEASE)


def serving(target: Target, design: EngineDesign, entry: Path) -> Serving:
    """A difference is reported and then followed: it never costs the engine."""
    config = json.loads((entry / "engine" / "config.json").read_text())
    model, build = config.get("pretrained_config", {}), config.get("build_config", {})
    _require_features(target, model, build)
    if drafted := lookahead.draft_length(target):
        # The builder adds room for the guesses, which no request can use.
        build["max_seq_len"] -= drafted

    def built(what: str, section: dict[str, Any], asked: Any) -> Any:
        if (found := section.get(what, asked)) != asked:
            warn(f"the engine has {what} {found}, where {asked} was asked for; the image follows the engine")
        return found

    limits = Limits(**{name: built(name, build, asked) for name, asked in vars(design.limits).items()})
    paged = built("use_paged_context_fmha", build.get("plugin_config", {}), precision.paged_context(target))
    method, cache = precision.method(target), design.precision.kv_cache_dtype
    asked_algorithm = method.algorithm if method else None
    algorithm = built("quant_algo", model.get("quantization", {}), asked_algorithm)
    cache = built("kv_cache_quant_algo", model.get("quantization", {}), cache and cache.upper())
    names = {row.algorithm: name for name, row in METHODS.items()} | {asked_algorithm: design.precision.quantization}
    values = parameters.parameters(target, limits, paged_context=paged, logits=model.get("logits_dtype", "float32"))
    guided = (entry / "tokenizer" / parameters.GRAMMAR_FILE).exists()
    return Serving(
        precision=Precision(
            built("dtype", model, design.precision.dtype),
            names.get(algorithm, algorithm),
            cache and cache.lower(),
        ),
        limits=limits,
        max_prompt_tokens=max_prompt_tokens(limits, chunked=paged),
        ranks=built("world_size", model.get("mapping", {}), target.ranks),
        templates=[entry / "templates"],
        triton_parameters=values | (parameters.GUIDED_DECODING if guided else {}),
        guided_decoding=guided,
    )
