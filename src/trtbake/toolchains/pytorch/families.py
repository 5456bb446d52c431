"""What the PyTorch backend of TensorRT-LLM 1.2 offers for each architecture, by its support tables and its source."""

from dataclasses import dataclass, replace

from trtbake.model.shape import Shape

ROPE_SCALINGS = (None, "linear", "llama3", "yarn", "longrope", "mrope")
FP8, NVFP4, AWQ = "fp8", "nvfp4", "int4_awq"
# The matrices that one kernel adapts together, by PEFT's names.
_ATTENTION, _MLP = (("q_proj", "k_proj", "v_proj"), ("o_proj",)), (("gate_proj", "up_proj"), ("down_proj",))
_FUSED = (("qkv_proj",), ("o_proj",), ("gate_up_proj",), ("down_proj",))
# These need only a cache that can drop the guesses which were wrong.
_GUESSING = ("ngram", "draft")
_EAGLE3 = (*_GUESSING, "eagle3")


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
    # Those that its code hands an adapter to. Elsewhere the adapter is dropped without a word, or fails the batch.
    adapter_groups: tuple[tuple[str, ...], ...] = ()
    speculations: tuple[str, ...] = _GUESSING


_DENSE, _MIXTURE = Support((FP8, NVFP4, AWQ)), Support((FP8, NVFP4))
# Its graphs expect positions in three dimensions, which a prompt of token ids doesn't get.
_QWEN3_VL = Support(has_pipeline_parallelism=False, has_cuda_graphs=False, speculations=())

SUPPORT = {
    "LlamaForCausalLM": replace(_DENSE, adapter_groups=_ATTENTION + _MLP, speculations=_EAGLE3),
    "MistralForCausalLM": Support((FP8, AWQ), adapter_groups=_ATTENTION),
    "MixtralForCausalLM": _MIXTURE,
    "Qwen2ForCausalLM": _DENSE,
    "Qwen3ForCausalLM": replace(_DENSE, speculations=_EAGLE3),
    "Qwen3MoeForCausalLM": replace(_MIXTURE, speculations=_EAGLE3),
    "Gemma3ForCausalLM": Support((FP8, AWQ), adapter_groups=_ATTENTION + _MLP),
    "Exaone4ForCausalLM": Support((FP8, AWQ)),
    "Phi3ForCausalLM": Support(adapter_groups=_FUSED),
    "NemotronForCausalLM": Support(),
    "SeedOssForCausalLM": Support(),
    "HunYuanDenseV1ForCausalLM": Support(),
    "HunYuanMoEV1ForCausalLM": Support(),
    "Glm4MoeForCausalLM": Support(speculations=(*_GUESSING, "mtp")),
    "DeepseekV3ForCausalLM": Support(speculations=("mtp",)),
    "DeepseekV32ForCausalLM": Support(speculations=("mtp",)),
    "GptOssForCausalLM": Support(
        has_pipeline_parallelism=False, applies_windows=True, adapter_groups=_ATTENTION, speculations=_EAGLE3
    ),
    # Models with a recurrent state fail to load with reuse, and can't take a wrong guess back.
    "Qwen3NextForCausalLM": Support(reuses_cache=False, speculations=()),
    "NemotronHForCausalLM": Support(reuses_cache=False, tensor_sizes=(1, 2, 4, 8), speculations=()),
    "Llama4ForConditionalGeneration": Support(reuses_cache=False, speculations=()),
    "Gemma3ForConditionalGeneration": Support(has_pipeline_parallelism=False, reuses_cache=False, speculations=()),
    "Mistral3ForConditionalGeneration": Support(has_pipeline_parallelism=False, speculations=()),
    "Qwen3VLForConditionalGeneration": _QWEN3_VL,
    "Qwen3VLMoeForConditionalGeneration": _QWEN3_VL,
}


def implements_rope(shape: Shape) -> bool:
    """Its `dynamic` is Hunyuan's formula, whose `alpha` no other model states."""
    return shape.rope_type in ROPE_SCALINGS or (shape.rope_type == "dynamic" and "alpha" in (shape.rope_scaling or ()))


def context_of(shape: Shape) -> int:
    """The backend does not stretch the positions by yarn's factor, and would lower `max_seq_len` to them."""
    return shape.positions if shape.rope_type == "yarn" else shape.context
