"""The tensors that a config.json calls for, under the names that transformers saves them by."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from trtbake.model.config import Config
from trtbake.model.formats import Prequantized
from trtbake.model.shape import Shape

HEAD = "lm_head"
# Keeps an absurd config.json cheap. The router's shape shows the real number.
MOST_EXPERTS = 1024
# The kinds of quantized checkpoint whose tensors are known.
PACKINGS = (
    "gptq",
    "awq",
    "fbgemm_fp8",
    "modelopt fp8",
    "modelopt nvfp4",
    "fp8 blocks",
    "compressed-tensors fp8 by channel",
    "compressed-tensors fp8 blocks",
)


class Size(NamedTuple):
    """One dimension of a tensor, and the keys of config.json that set it."""

    value: int
    keys: tuple[str, ...]

    def times(self, factor: float) -> "Size":
        return Size(int(self.value * factor), self.keys)


Tensors = dict[str, tuple[Size, ...]]


def _module(name: str, *sizes: Size, bias: object = False) -> Tensors:
    return {f"{name}.weight": sizes} | ({f"{name}.bias": sizes[:1]} if bias else {})


def _under(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}.{name}": sizes for name, sizes in tensors.items()}


class ExpectedTensors:
    def __init__(self, shape: Shape, config: Config) -> None:
        self.shape, self.config = shape, config
        self.layout, self.names = shape.layout, shape.layout.names
        self.biases = shape.layout.biases(config)
        self.hidden = self._size(shape.hidden, "hidden_size", "n_embd")

    def with_layers(self, numbers: Iterable[int]) -> Tensors:
        names, shape, layout = self.names, self.shape, self.layout
        vocabulary = self._size(shape.vocabulary, "vocab_size")
        body = _module(names.embedding, vocabulary, self.hidden) | self._norm(names.final_norm, self.hidden)
        if layout.learned_positions:
            body |= _module("wpe", self._size(shape.positions, "max_position_embeddings", "n_positions"), self.hidden)
        for number in numbers:
            layer = self._attention() | self._feed_forward(number)
            for norm in names.norms[: layout.norms_per_layer]:
                layer |= self._norm(norm, self.hidden)
            body |= _under(f"{names.layers}.{number}", layer)
        head = _module(HEAD, vocabulary, self.hidden, bias=self.biases.head)
        return _under(names.body, body) | head

    def _size(self, value: int, *spellings: str) -> Size:
        return Size(value, (next((key for key in spellings if key in self.config), spellings[0]),))

    def _norm(self, name: str, size: Size) -> Tensors:
        return _module(name, size, bias=self.layout.norm_bias)

    def _linear(self, name: str, outputs: Size, inputs: Size, bias: bool = False) -> Tensors:
        tensors = _module(name, outputs, inputs, bias=bias)
        return tensors | {f"{name}.weight": (inputs, outputs)} if self.layout.transposed else tensors

    def _attention(self) -> Tensors:
        shape, layout, names = self.shape, self.layout, self.names
        head = self._size(shape.head_size, "head_dim")
        heads = self._size(shape.heads, "num_attention_heads", "n_head").keys + head.keys
        queries = Size(shape.heads * shape.head_size, heads)
        keys = Size(shape.kv_heads * shape.head_size, ("num_key_value_heads", *heads))
        fused = Size(queries.value + 2 * keys.value, keys.keys)
        tensors = self._linear(names.output, self.hidden, queries, self.biases.output)
        for name, size in zip(names.qkv, [fused] if len(names.qkv) == 1 else [queries, keys, keys], strict=True):
            tensors |= self._linear(name, size, self.hidden, self.biases.qkv)
        if layout.query_key_norm:
            tensors |= self._norm("q_norm", head) | self._norm("k_norm", head)
        elif self.config.get("qk_layernorm"):
            tensors |= self._norm("q_layernorm", head) | self._norm("k_layernorm", head)
        return _under(names.attention, tensors)

    def _mlp(self, prefix: str, width: Size) -> Tensors:
        *widening, narrowing = self.names.mlp
        bias = self.biases.mlp
        fused = self.layout.gated_mlp and len(widening) == 1
        tensors = self._linear(narrowing, self.hidden, width, bias)
        for name in widening:
            tensors |= self._linear(name, width.times(2 if fused else 1), self.hidden, bias)
        return _under(prefix, tensors)

    def _feed_forward(self, layer: int) -> Tensors:
        shape, block = self.shape, self.names.experts
        width = self._size(shape.intermediate, "moe_intermediate_size", "intermediate_size", "n_inner")
        if not block or not shape.experts:
            return self._mlp("mlp", width)
        if layer in shape.dense_layers or (layer + 1) % shape.sparse_step:
            return self._mlp("mlp", self._size(shape.dense_intermediate, "intermediate_size"))
        tensors = _module("gate", self._size(shape.experts, "num_local_experts", "num_experts"), self.hidden)
        for expert in range(min(shape.experts, MOST_EXPERTS)):
            tensors |= self._mlp(f"experts.{expert}", width)
        if shape.shared_intermediate:
            shared = self._size(shape.shared_intermediate, "shared_expert_intermediate_size")
            tensors |= self._mlp("shared_expert", shared) | _module("shared_expert_gate", Size(1, ()), self.hidden)
        return _under(block, tensors)


def has_known_tensors(source: Prequantized) -> bool:
    usual_kernel = source.method != "awq" or str(source.details.get("version", "gemm")).lower() == "gemm"
    return source.method in PACKINGS and source.details.get("bits", 4) == 4 and usual_kernel


def packed(method: str, outputs: Size, inputs: Size) -> Mapping[str, tuple[Size, ...] | None]:
    """What stands for a quantized matrix. The shapes of its scales vary with the tool, and are None."""
    grouped = {"qzeros": None, "scales": None}
    return {
        # Eight 4-bit numbers to an element, and two for NVFP4.
        "gptq": {"qweight": (inputs.times(1 / 8), outputs), **grouped},
        "awq": {"qweight": (inputs, outputs.times(1 / 8)), **grouped},
        "modelopt nvfp4": {"weight": (outputs, inputs.times(1 / 2)), "weight_scale": None},
        "fp8 blocks": {"weight": (outputs, inputs), "weight_scale_inv": None},
    }.get(method, {"weight": (outputs, inputs), "weight_scale": None})
