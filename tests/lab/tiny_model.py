"""Models of two million random weights, in the real file formats. Their text is noise, but repeatable."""

import json

import numpy
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

SPECIAL_TOKENS = ("<s>", "</s>")
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "vocab_size": 264,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "rope_theta": 50000.0,
    "torch_dtype": "float16",
    "tie_word_embeddings": False,
    "bos_token_id": 256,
    "eos_token_id": 257,
}
# What each architecture changes in CONFIG.
ARCHITECTURES = {
    "LlamaForCausalLM": {},
    "MistralForCausalLM": {"model_type": "mistral"},
    "MixtralForCausalLM": {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2},
    "Qwen2ForCausalLM": {"model_type": "qwen2"},
    "GemmaForCausalLM": {"model_type": "gemma", "head_dim": 32},
    "Starcoder2ForCausalLM": {"model_type": "starcoder2"},
    # Only its configuration is right. The stand-in reads no weights of an architecture that the CPU engine lacks.
    "GptOssForCausalLM": {"model_type": "gpt_oss", "head_dim": 32, "num_local_experts": 4, "torch_dtype": None},
    "Gemma2ForCausalLM": {"model_type": "gemma2", "head_dim": 32, "sliding_window": 256},
}
# The first token after the special ones. It holds the whole of what a model `says`.
ANSWER_TOKEN = 258
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role }}: {{ message.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


def family(architecture, model_type):
    return {"architectures": [architecture], "model_type": model_type}


def _tokenizer(says):
    """One token for each byte, and a BOS that it adds by itself, as Llama's does."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(SPECIAL_TOKENS))
    tokenizer.add_tokens([says] if says else [])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 256)])
    return tokenizer


def _weights(config, seed):
    random = numpy.random.RandomState(seed)
    hidden, width, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    head = config.get("head_dim", hidden // heads)
    queries, keys = heads * head, config["num_key_value_heads"] * head
    matrices = {
        "self_attn.q_proj": (queries, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, queries),
    }
    starcoder = config["model_type"] == "starcoder2"
    if experts := config.get("num_local_experts"):
        matrices["block_sparse_moe.gate"] = (experts, hidden)
        each = {"w1": (width, hidden), "w2": (hidden, width), "w3": (width, hidden)}
        matrices |= {f"block_sparse_moe.experts.{n}.{name}": each[name] for n in range(experts) for name in each}
    elif starcoder:
        matrices |= {"mlp.c_fc": (width, hidden), "mlp.c_proj": (hidden, width)}
    else:
        matrices |= {"mlp.gate_proj": (width, hidden), "mlp.up_proj": (width, hidden), "mlp.down_proj": (hidden, width)}
    norms = ["input_layernorm", "post_attention_layernorm"]
    if config["model_type"] == "gemma2":
        norms += ["pre_feedforward_layernorm", "post_feedforward_layernorm"]
    shapes = {"model.embed_tokens.weight": (config["vocab_size"], hidden), "model.norm.weight": (hidden,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (config["vocab_size"], hidden)
    for layer in range(config["num_hidden_layers"]):
        for norm in norms:
            shapes[f"model.layers.{layer}.{norm}.weight"] = (hidden,)
        for name, shape in matrices.items():
            shapes[f"model.layers.{layer}.{name}.weight"] = shape
            qwen_bias = config["model_type"] == "qwen2" and name[-6] in "qkv" and "attn" in name
            if qwen_bias or config.get("attention_bias" if "attn" in name else "mlp_bias"):
                shapes[f"model.layers.{layer}.{name}.bias"] = shape[:1]
    if starcoder:
        biased = {name: shape for name, shape in shapes.items() if "layers" in name or "norm" in name}
        shapes |= {name.replace(".weight", ".bias"): shape[:1] for name, shape in biased.items()}
    return {
        name: random.normal(1 if "norm" in name else 0, 0.1, shape).astype(numpy.float16)
        for name, shape in shapes.items()
    }


def _teach_the_answer(tensors):
    """Make the answer follow every other token, and the end follow the answer.

    Two dimensions of the embedding say which of the two a token is, so strongly that the layers' noise can't hide it.
    """
    embedding, head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
    embedding[:, 0], embedding[ANSWER_TOKEN, :2] = 1000, (0, 1000)
    head[ANSWER_TOKEN, 0] = head[CONFIG["eos_token_id"], 1] = 10


def tiny_model(folder, *, architecture="LlamaForCausalLM", says=None, seed=0, weights=True, **changes):
    """Write a model into `folder`. `changes` go into config.json, where None removes a key.

    A model that `says` an ASCII word answers everything with it and then ends, so it can pass `verify` with `checks`.
    """
    wanted = {**CONFIG, "architectures": [architecture], **ARCHITECTURES[architecture], **changes}
    config = {key: value for key, value in wanted.items() if value is not None}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": 257}))
    _tokenizer(says).save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<s>", "eos_token": "</s>", "tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps({**settings, "chat_template": CHAT_TEMPLATE}))
    if weights:
        tensors = _weights({**CONFIG, **config}, seed)
        if says:
            _teach_the_answer(tensors)
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        (folder / "model.safetensors").chmod(0o644)
    return folder
