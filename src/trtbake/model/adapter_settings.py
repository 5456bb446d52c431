"""adapter_config.json: the settings of PEFT that are followed, and a refusal for each of the others."""

import math
import re
from collections.abc import Mapping
from functools import cached_property
from typing import TypeVar

from pydantic import BaseModel, FiniteFloat, PositiveInt, StrictBool, ValidationError

from trtbake.model.config import Config
from trtbake.model.quoting import some_of
from trtbake.model.selection import ADAPTER_CONFIG
from trtbake.model.snapshot import BadModel

Value = TypeVar("Value")
MERGE_BY_HAND = "Merge it with PEFT's `merge_and_unload()`, save that with its tokenizer, and name it as `source`."
SAVE_AGAIN = "Save the adapter again with PEFT's `save_pretrained`."
# They steer training, or choose what the saved tensors show anyway. PEFT corrects `fan_in_fan_out` by the module.
WITHOUT_EFFECT = (
    *("peft_version", "auto_mapping", "inference_mode", "runtime_config", "lora_dropout", "merge_weights"),
    *("fan_in_fan_out", "layers_pattern", "megatron_core", "qalora_group_size"),
    *("eva_config", "loftq_config", "corda_config", "astra_config", "lora_ga_config"),
)
OTHER_FEATURES = {
    "lora_bias": "a bias beside B",
    "trainable_token_indices": "trainable tokens",
    "layer_replication": "repeated layers",
    "alora_invocation_tokens": "aLoRA",
    "target_parameters": "LoRA on bare parameters, such as fused experts",
    "use_qalora": "QALoRA",
    "use_bdlora": "block-diagonal LoRA",
    "arrow_config": "Arrow routing",
    "kasa_config": "KaSA",
    "velora_config": "VeLoRA",
    "monteclora_config": "MonteCLoRA",
    "megatron_config": "Megatron's parallel layers",
}
# The ways to start A and B that leave the base as it is.
HARMLESS_STARTS = ("true", "false", "gaussian", "eva", "orthogonal", "mica", "nora")


class AdapterSettings(BaseModel):
    """With PEFT's names and defaults."""

    peft_type: str = "LORA"
    task_type: str | None = None
    base_model_name_or_path: str | None = None
    revision: str | None = None
    r: PositiveInt = 8
    lora_alpha: FiniteFloat = 8
    rank_pattern: dict[str, PositiveInt] = {}
    alpha_pattern: dict[str, FiniteFloat] = {}
    use_rslora: StrictBool = False
    use_dora: StrictBool = False
    bias: str = "none"
    init_lora_weights: StrictBool | str = True
    # A string is a regular expression.
    target_modules: list[str] | str = ""
    exclude_modules: list[str] | str = ""
    layers_to_transform: list[int] | int = []
    modules_to_save: list[str] = []
    ensure_weight_tying: StrictBool = False

    @cached_property
    def _ranks(self) -> dict[re.Pattern[str], int]:
        return _compiled("rank_pattern", self.rank_pattern)

    @cached_property
    def _alphas(self) -> dict[re.Pattern[str], float]:
        return _compiled("alpha_pattern", self.alpha_pattern)

    def rank_of(self, module: str) -> int:
        return _first_match(self._ranks, module, self.r)

    def scale_of(self, module: str, rank: int) -> float:
        return _first_match(self._alphas, module, self.lora_alpha) / (math.sqrt(rank) if self.use_rslora else rank)

    def saves_whole(self, module: str) -> bool:
        """An entry may end a longer word, as `norm` does `input_layernorm`. PEFT loads such tensors too."""
        return any(f"{name}." in f"{module}." for name in self.modules_to_save)

    def leaves_out(self, module: str) -> bool:
        """Whether a list of `target_modules` has no name for it."""
        targets = self.target_modules
        return isinstance(targets, list) and not any(f".{module}".endswith(f".{name}") for name in targets)

    def targets_in_every_layer(self, kind: str) -> bool:
        is_narrowed = self.exclude_modules or self.layers_to_transform != []
        return isinstance(self.target_modules, list) and kind in self.target_modules and not is_narrowed


def _compiled(key: str, patterns: Mapping[str, Value]) -> dict[re.Pattern[str], Value]:
    """As in PEFT, a pattern stands for the end of a module's name, from a dot on."""
    try:
        return {re.compile(rf"(.*\.)?({pattern})$"): value for pattern, value in patterns.items()}
    except (re.error, RecursionError, OverflowError) as error:
        raise BadModel(f"`{key}` in {ADAPTER_CONFIG} holds a bad regular expression ({error})", SAVE_AGAIN) from None


def _first_match(patterns: Mapping[re.Pattern[str], Value], module: str, default: Value) -> Value:
    return next((value for pattern, value in patterns.items() if pattern.match(module)), default)


def read_settings(config: Config) -> AdapterSettings:
    if "peft_type" not in config and "r" not in config:
        raise BadModel(f"{ADAPTER_CONFIG} has no `peft_type`, so PEFT did not write it", "Convert it to PEFT's format.")
    if (kind := str(config.get("peft_type") or "LORA")) != "LORA":
        raise BadModel(f"the adapter's `peft_type` is {some_of([kind])}, and only LORA is followed", MERGE_BY_HAND)
    try:
        settings = AdapterSettings.model_validate({key: value for key, value in config.items() if value is not None})
    except ValidationError as error:
        detail = error.errors()[0]
        raise BadModel(f"{ADAPTER_CONFIG} is damaged at `{detail['loc'][0]}`: {detail['msg']}", SAVE_AGAIN) from None
    _refuse_other_values(settings)
    _refuse_other_keys(config)
    return settings


def _refuse_other_values(settings: AdapterSettings) -> None:
    if (task := settings.task_type or "CAUSAL_LM") != "CAUSAL_LM":
        reason = f"the adapter's `task_type` is {some_of([task])}, so it is not trained to write"
        raise BadModel(reason, "Name an adapter whose `task_type` is CAUSAL_LM.")
    if settings.bias != "none":
        raise BadModel(f"the adapter trains biases (`bias` is {some_of([settings.bias])})", MERGE_BY_HAND)
    if (start := str(settings.init_lora_weights)).lower() not in HARMLESS_STARTS:
        raise BadModel(
            f"the adapter's `init_lora_weights` is {some_of([start])}, so it belongs to a base that training changed",
            f"Save it as plain LoRA, with `path_initial_model_for_weight_conversion`. Or: {MERGE_BY_HAND}",
        )


def _refuse_other_keys(config: Config) -> None:
    """PEFT writes every key, and those of a feature that is off are null, false or empty."""
    known = {*AdapterSettings.model_fields, *WITHOUT_EFFECT}
    others = [key for key, value in config.items() if value and key not in known]
    if features := [f"{OTHER_FEATURES[key]} (`{key}`)" for key in others if key in OTHER_FEATURES]:
        raise BadModel(f"the adapter uses what is not followed: {'; '.join(features)}", MERGE_BY_HAND)
    if others:
        raise BadModel(
            f"{ADAPTER_CONFIG} sets {some_of(others)}, whose effect is not known",
            f"If that only steers training, remove it from the file. If not: {MERGE_BY_HAND}",
        )
