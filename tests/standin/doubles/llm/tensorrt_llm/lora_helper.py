"""What `LLM` is told of its adapters."""

from dataclasses import dataclass

from tensorrt_llm.llmapi.arguments import LoraArguments

DEFAULT_MODULES = {
    **{f"attn_{part}": f"{part}_proj" for part in ("q", "k", "v", "qkv")},
    "attn_dense": "o_proj",
    "mlp_h_to_4h": "gate_proj",
    "mlp_gate": "up_proj",
    "mlp_4h_to_h": "down_proj",
    "mlp_gate_up": "gate_up_proj",
}


@dataclass(kw_only=True)
class LoraConfig(LoraArguments):
    @property
    def missing_qkv_modules(self):
        missing = [name for name in ("attn_q", "attn_k", "attn_v") if name not in self.lora_target_modules]
        return missing if len(missing) < 3 else []
