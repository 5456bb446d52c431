"""Quantization methods, by their name in models.yaml."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Method:
    # What the engine's config.json records as quant_algo.
    algorithm: str
    weight_bits: int
    # The value of quantize.py's --qformat.
    qformat: str
    calibrates: bool
    min_sm: int = 80
    # Weights that share one scale, and that scale's size. None is one scale per row or tensor.
    group_size: int | None = None
    scale_bytes: int = 2
    # The builder raises for integer kernels on SM 100 to 119.
    runs_on_sm100: bool = True
    # Whether attention can compute in FP8, which an FP8 KV cache needs for paged context attention.
    fp8_attention: bool = False

    @property
    def bytes_per_weight(self) -> float:
        return self.weight_bits / 8 + (self.scale_bytes / self.group_size if self.group_size else 0)


METHODS = {
    "int8": Method("W8A16", 8, "int8_wo", calibrates=False, runs_on_sm100=False),
    "int4": Method("W4A16", 4, "int4_wo", calibrates=False, runs_on_sm100=False),
    "int8_sq": Method("W8A8_SQ_PER_CHANNEL", 8, "int8_sq", calibrates=True, runs_on_sm100=False),
    "int4_awq": Method("W4A16_AWQ", 4, "int4_awq", calibrates=True, group_size=128, runs_on_sm100=False),
    "w4a8_awq": Method(
        "W4A8_AWQ", 4, "w4a8_awq", True, min_sm=89, group_size=128, runs_on_sm100=False, fp8_attention=True
    ),
    "fp8": Method("FP8", 8, "fp8", calibrates=True, min_sm=89, fp8_attention=True),
    "nvfp4": Method("NVFP4", 4, "nvfp4", True, min_sm=100, group_size=16, scale_bytes=1, fp8_attention=True),
}
