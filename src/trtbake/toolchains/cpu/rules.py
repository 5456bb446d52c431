"""What the CPU engine does not implement. It is refused, never ignored."""

from collections.abc import Iterator

from trtbake.errors import Problem
from trtbake.recipe.schema import Settings
from trtbake.toolchains.design import Target

ARCHITECTURES = ("LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM")
ROPE_SCALINGS = (None, "linear", "llama3")
# The values that the engine can honour, besides leaving a key out.
HONOURED: dict[str, tuple[str, ...]] = {
    "dtype": ("float32",),
    "quantization": ("int8",),
    "kv_cache_dtype": (),
    "tensor_parallel": (),
    "pipeline_parallel": (),
    "expert_parallel": (),
    "extra_args": (),
    "triton_parameters": (),
    "speculation": (),
}
WITHOUT_EFFECT = ("backend", "max_num_tokens", "kv_cache_fraction", "calibration")


def _is_set(target: Target, key: str) -> bool:
    return bool(getattr(target.settings, key) != Settings.model_fields[key].default)


def _missing_features(target: Target) -> Iterator[str]:
    model, shape = target.model, target.shape
    if shape.architecture not in ARCHITECTURES:
        yield f"{shape.architecture}; it has {', '.join(ARCHITECTURES)}"
        return
    if shape.rope_type not in ROPE_SCALINGS:
        yield f"`{shape.rope_type}` rope scaling"
    if (activation := model.config.get("hidden_act", "silu")) not in ("silu", "swish"):
        yield f"the activation `{activation}`"
    places = (model.config, model.config.get("rope_parameters") or {})
    if any(place.get("partial_rotary_factor") not in (None, 1) for place in places):
        yield "`partial_rotary_factor`"
    if model.prequantized:
        yield f"weights that are already quantized ({model.prequantized.method})"
    elif (found := model.comparison) and not found.missing:
        inside_layers = (name for name in found.unused if found.layer_of(name) is not None)
        # The converter takes a projection's bias, whatever config.json says.
        if unknown := next((name for name in inside_layers if not name.endswith("_proj.bias")), None):
            yield f"tensors such as {unknown!r}"
    if any(name.endswith(".bin") for name in model.weight_files):
        yield "pickled weights, which only PyTorch reads"
    if "auto_map" in model.tokenizer_config or target.runs_remote_code:
        yield "code from the model's repository"
    if model.weight_files and "tokenizer.json" not in target.file_names:
        yield "a tokenizer without tokenizer.json"


def model_is_implemented(target: Target) -> Iterator[Problem]:
    for feature in _missing_features(target):
        fix = "Build this model for a GPU, or choose another for the CPU."
        yield Problem("source", f"the CPU engine does not implement {feature}", fix)


def settings_are_implemented(target: Target) -> Iterator[Problem]:
    for key, allowed in HONOURED.items():
        if _is_set(target, key) and getattr(target.settings, key) not in allowed:
            reason = f"the CPU engine takes only {allowed[0]}" if allowed else "does not apply to the CPU engine"
            fix = f"Remove it. An empty `{key}:` cancels a value from `defaults`."
            yield Problem(key, reason, fix, candidates=[{key: value} for value in (*allowed, None)])
    for key in WITHOUT_EFFECT:
        if _is_set(target, key):
            yield Problem(key, "has no effect on the CPU engine", "Remove it.", severity="warning")


def context_within_window(target: Target) -> Iterator[Problem]:
    window, asked = target.shape.sliding_window, target.settings.max_seq_len
    if window and asked and asked > window:
        reason = f"the CPU engine has no sliding window, so it is exact only up to the model's {window} tokens"
        yield Problem("max_seq_len", reason, "Lower it.", candidates=[{"max_seq_len": window}])


RULES = (model_is_implemented, settings_are_implemented, context_within_window)
