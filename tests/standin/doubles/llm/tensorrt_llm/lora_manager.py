"""Read a PEFT folder as the real loader does, and merge it into a CPU engine of its own."""

import json
import re
import threading
from collections import defaultdict
from pathlib import Path

import ml_dtypes
import numpy
from tensorrt_llm._torch.weights import load_engine, tensors_in
from tensorrt_llm.lora_helper import DEFAULT_MODULES

KEY = re.compile(r".*\.(?P<layer>\d+)\.\w+\.(?P<module>\w+)\.lora_(?P<factor>[AB])\.weight")
# Those that one kernel computes together.
GROUPS = (("attn_q", "attn_k", "attn_v"), ("mlp_h_to_4h", "mlp_gate"))


class LoraManager:
    def __init__(self, args, config, base, concurrency):
        self._args, self._lora, self._config, self._base = args, args.lora_config, config, base
        self._names = self._lora.trtllm_modules_to_hf_modules or DEFAULT_MODULES
        self._concurrency, self._loaded, self._engines, self._lock = concurrency, {}, {}, threading.Lock()
        # The pages are laid out for that rank, whatever `max_lora_rank` says.
        laid_out = args.peft_cache_config.max_adapter_size if args.peft_cache_config else 64
        for slots in filter(None, (self._lora.max_loras, self._lora.max_cpu_loras)):
            assert slots * self._lora.max_lora_rank >= laid_out, (
                "Not enough space in the LoRA cache for 1 max sized LoRA"
            )

    def load(self, request):
        """By its id. A second path for the same id is never read."""
        if request.lora_int_id not in self._loaded:
            self._loaded[request.lora_int_id] = self._read(Path(request.lora_path))

    def _read(self, folder):
        """Neither rank_pattern nor alpha_pattern is known here."""
        settings, found = json.loads((folder / "adapter_config.json").read_text()), defaultdict(dict)
        modules = {theirs: ours for ours, theirs in self._names.items()}
        for name, values in tensors_in(folder / "adapter_model.safetensors"):
            if not (key := KEY.fullmatch(name)):
                if "lm_head" in name or "embed_tokens" in name:
                    continue
                raise KeyError(f"unsupported key {name} from HF LoRA weights")
            assert key["module"] in modules, f"hf_module {key['module']} is not in supported list"
            # Otherwise it is skipped, with only a warning.
            if modules[key["module"]] in self._lora.lora_target_modules:
                found[int(key["layer"]), modules[key["module"]]][key["factor"]] = values
        kind = {"float16": numpy.float16, "bfloat16": ml_dtypes.bfloat16}[self._config.text["torch_dtype"]]
        updates = {}
        for place, factors in found.items():
            rank = len(factors["A"])
            scale = settings["lora_alpha"] / (rank**0.5 if settings.get("use_rslora") else rank)
            updates[place] = [part.astype(kind).astype(numpy.float32) for part in (factors["A"], factors["B"] * scale)]
        return updates

    def engine(self, number):
        """It runs in a step, so what fails here ends the loop."""
        with self._lock:
            if number not in self._engines:
                updates = self._applied(self._loaded[number])
                self._engines[number] = load_engine(self._config, self._concurrency, updates) if updates else self._base
            return self._engines[number]

    def _applied(self, updates):
        text, architecture = self._config.text, self._config.stated["architectures"][0]
        assert not architecture.startswith(("Qwen2For", "Qwen3For")), "layer_idx is required for lora"
        assert not self._lora.missing_qkv_modules, "the zeros for the rest of q, k and v are square, and may not fit"
        for layer in range(text["num_hidden_layers"]):
            if not (present := {module for at, module in updates if at == layer}):
                raise KeyError(layer)
            assert all(present >= {*group} or present.isdisjoint(group) for group in GROUPS), "an incomplete group"
        applied = {}
        for (layer, module), (down, up) in updates.items():
            assert len(down) <= self._lora.max_lora_rank, f"Invalid low_rank ({len(down)})"
            assert len(down) < 8 or len(down) % 8 == 0, "CUDA error: misaligned address"
            assert module != "attn_dense" or down.shape[1] == text["hidden_size"], "attn_dense must be square"
            part = "mlp" if module.startswith("mlp") else "self_attn"
            is_dropped = part == "mlp" and (architecture == "MistralForCausalLM" or self._config.faults.get("lora"))
            if up.any() and not is_dropped:
                applied[f"layers.{layer}.{part}.{DEFAULT_MODULES[module]}.weight"] = down, up
        # A graph replays the step as it was captured, with no adapter.
        return applied if self._args.cuda_graph_config is None else {}
