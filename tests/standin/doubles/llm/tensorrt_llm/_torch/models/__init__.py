"""Importing this registers the architectures."""

import flashinfer  # noqa: F401 - the real models import it
from tensorrt_llm._torch.models.modeling_utils import MODEL_CLASS_MAPPING

CAUSAL = (
    *("DeciLM", "DeepseekV3", "DeepseekV32", "Exaone4", "Gemma3", "Glm4Moe", "GptOss", "HunYuanDenseV1"),
    *("HunYuanMoEV1", "Llama", "Mistral", "MistralLarge3", "Mixtral", "Nemotron", "NemotronH", "Phi3", "Phi4MM"),
    *("Qwen2", "Qwen2Moe", "Qwen3", "Qwen3Moe", "Qwen3Next", "SeedOss", "Starcoder2"),
)
MULTIMODAL = ("Gemma3", "Llama4", "LlavaNext", "Mistral3", "Mllama", "Qwen2VL", "Qwen2_5_VL", "Qwen3VL", "Qwen3VLMoe")

for name in (*(f"{one}ForCausalLM" for one in CAUSAL), *(f"{one}ForConditionalGeneration" for one in MULTIMODAL)):
    MODEL_CLASS_MAPPING[name] = type(name, (), {})
