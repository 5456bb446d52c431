"""What the PyTorch backend of TensorRT-LLM 1.2 offers for each architecture, by its support tables and its source."""

from dataclasses import dataclass

from trtbake.model.shape import Shape

ROPE_SCALINGS = (None, "linear", "llama3", "yarn", "longrope", "mrope")
FP8, NVFP4, AWQ = "fp8", "nvfp4", "int4_awq"


@dataclass(frozen=True)
class Support:
    # The values of `quantization` that a build can apply. The other models are served only as they are published.
    quantizations: tuple[str, ...] = ()
    has_pipeline_parallelism: bool = True
    reuses_cache: bool = True
    # The others have a sliding window only if the cache is told of it.
    applies_windows: bool = False
    has_cuda_graphs: bool = True
    # Where its code allows only some values of `tensor_parallel`.
    tensor_sizes: tuple[int, ...] | None = None


_DENSE, _MIXTURE = Support((FP8, NVFP4, AWQ)), Support((FP8, NVFP4))
# Its graphs expect positions in three dimensions, which a prompt of token ids doesn't get.
_QWEN3_VL = Support(has_pipeline_parallelism=False, has_cuda_graphs=False)

SUPPORT = {
    "LlamaForCausalLM": _DENSE,
    "MistralForCausalLM": Support((FP8, AWQ)),
    "MixtralForCausalLM": _MIXTURE,
    "Qwen2ForCausalLM": _DENSE,
    "Qwen3ForCausalLM": _DENSE,
    "Qwen3MoeForCausalLM": _MIXTURE,
    "Gemma3ForCausalLM": Support((FP8, AWQ)),
    "Exaone4ForCausalLM": Support((FP8, AWQ)),
    "Phi3ForCausalLM": Support(),
    "NemotronForCausalLM": Support(),
    "SeedOssForCausalLM": Support(),
    "HunYuanDenseV1ForCausalLM": Support(),
    "HunYuanMoEV1ForCausalLM": Support(),
    "Glm4MoeForCausalLM": Support(),
    "DeepseekV3ForCausalLM": Support(),
    "DeepseekV32ForCausalLM": Support(),
    "GptOssForCausalLM": Support(has_pipeline_parallelism=False, applies_windows=True),
    # Models with a recurrent state fail to load with reuse.
    "Qwen3NextForCausalLM": Support(reuses_cache=False),
    "NemotronHForCausalLM": Support(reuses_cache=False, tensor_sizes=(1, 2, 4, 8)),
    "Llama4ForConditionalGeneration": Support(reuses_cache=False),
    "Gemma3ForConditionalGeneration": Support(has_pipeline_parallelism=False, reuses_cache=False),
    "Mistral3ForConditionalGeneration": Support(has_pipeline_parallelism=False),
    "Qwen3VLForConditionalGeneration": _QWEN3_VL,
    "Qwen3VLMoeForConditionalGeneration": _QWEN3_VL,
}


def implements_rope(shape: Shape) -> bool:
    """Its `dynamic` is Hunyuan's formula, whose `alpha` no other model states."""
    return shape.rope_type in ROPE_SCALINGS or (shape.rope_type == "dynamic" and "alpha" in (shape.rope_scaling or ()))


def context_of(shape: Shape) -> int:
    """The backend does not stretch the positions by yarn's factor, and would lower `max_seq_len` to them."""
    return shape.positions if shape.rope_type == "yarn" else shape.context
