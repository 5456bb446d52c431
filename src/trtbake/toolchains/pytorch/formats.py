"""The formats of weights that the PyTorch backend loads, and the one that a target ends up with."""

from dataclasses import dataclass

from trtbake.model.model import Model
from trtbake.toolchains.design import Precision, Target
from trtbake.toolchains.nvidia.rules import FIRST_VERSION_FOR_SM

AMPERE, ADA, HOPPER, BLACKWELL, RTX_BLACKWELL = (80, 86), (89,), (90,), (100, 103), (120,)
GPT_OSS = "GptOssForCausalLM"


@dataclass(frozen=True)
class Format:
    # What plans and images call it, and what `quantization` may say beside it.
    name: str
    description: str
    bytes_per_weight: float
    # The compute capabilities that have its kernels.
    sms: tuple[int, ...]
    # Weights of a row that share one scale. A rank's slice must hold whole groups.
    group_size: int = 1
    has_expert_kernels: bool = True
    only_experts: bool = False
    # The recipe in `modelopt.torch.quantization` that makes it.
    modelopt_config: str | None = None


FP8 = Format("fp8", "FP8", 1, ADA + HOPPER + BLACKWELL + RTX_BLACKWELL, modelopt_config="FP8_DEFAULT_CFG")
FP8_BLOCKS = Format("fp8", "FP8 in blocks", 1 + 4 / 128**2, HOPPER + BLACKWELL, group_size=128)
FP8_CHANNELS = Format("fp8", "FP8 by channel", 1, HOPPER, has_expert_kernels=False)
NVFP4 = Format("nvfp4", "NVFP4", 1 / 2 + 1 / 16, BLACKWELL + RTX_BLACKWELL, 16, modelopt_config="NVFP4_DEFAULT_CFG")
# Its kernels pad a slice that holds no whole groups.
MXFP4 = Format("mxfp4", "MXFP4", 1 / 2 + 1 / 32, HOPPER + BLACKWELL + RTX_BLACKWELL, only_experts=True)
AWQ = Format(
    "int4_awq",
    "INT4 AWQ",
    1 / 2 + 4 / 128,
    AMPERE + ADA + HOPPER,
    group_size=128,
    has_expert_kernels=False,
    modelopt_config="INT4_AWQ_CFG",
)
# By the value of `quantization`.
MADE = {made.name: made for made in (FP8, NVFP4, AWQ)}
# By `Prequantized.method`. The loader takes any other for 16 bits, without a word.
LOADED = {
    "modelopt fp8": FP8,
    "fp8 blocks": FP8_BLOCKS,
    "modelopt fp8_pb_wo": FP8_BLOCKS,
    "compressed-tensors fp8 blocks": FP8_BLOCKS,
    "compressed-tensors fp8 by channel": FP8_CHANNELS,
    "modelopt fp8_per_channel_per_token": FP8_CHANNELS,
    "modelopt nvfp4": NVFP4,
    "modelopt w4a16_awq": AWQ,
    "mxfp4": MXFP4,
}


def source_format(model: Model) -> Format | None:
    """None for weights that are not quantized, or that the backend can't load for this architecture."""
    found = LOADED.get(model.prequantized.method) if model.prequantized else None
    if not found or (model.shape.experts and not found.has_expert_kernels):
        return None
    return None if found is MXFP4 and model.shape.architecture != GPT_OSS else found


def made_format(target: Target) -> Format | None:
    """The one that the build quantizes to."""
    return None if target.model.prequantized else MADE.get(target.settings.quantization or "")


def format_of(target: Target) -> Format | None:
    return source_format(target.model) or made_format(target)


def precision(target: Target) -> Precision:
    settings, weights, source = target.settings, format_of(target), target.model.prequantized
    return Precision(
        dtype=settings.dtype or ("float16" if target.shape.dtype == "float16" else "bfloat16"),
        quantization=weights.name if weights else None,
        kv_cache_dtype=settings.kv_cache_dtype or (source.kv_cache_dtype if source else None),
    )


def capable_sms(target: Target) -> tuple[int, ...]:
    """Those that have kernels for the model in its format."""
    sms = weights.sms if (weights := format_of(target)) else tuple(FIRST_VERSION_FOR_SM)
    needs_hopper = target.shape.latent_attention or target.shape.architecture == GPT_OSS
    return tuple(sm for sm in sms if sm >= min(HOPPER) or not needs_hopper)
