"""What one decoder layer holds and keeps, in elements."""

from dataclasses import dataclass, fields

# Keeps an absurd config.json cheap.
MOST_LAYERS = 4096


@dataclass(frozen=True)
class Layer:
    # Matrices that can be quantized. Tensor parallelism divides these,
    split_weights: int = 0
    # these only down to one KV head for each rank,
    kv_weights: int = 0
    # and these not at all.
    whole_weights: int = 0
    # The matrices of the routed experts.
    expert_weights: int = 0
    # Norms, biases, routers, sinks and convolutions, which are never quantized.
    small: int = 0
    # For each token, of all KV heads together.
    cache_elements: int = 0
    # None where the layer attends to the whole context.
    window: int | None = None
    # A recurrent layer's state, for one sequence.
    state_elements: int = 0
    conv_elements: int = 0
    # What a token passes through: the MLP, or its active and shared experts.
    mlp_width: int = 0

    @property
    def parameters(self) -> int:
        return self.split_weights + self.kv_weights + self.whole_weights + self.expert_weights + self.small

    def __add__(self, other: "Layer") -> "Layer":
        """A layer of both parts. At most one of them has attention."""
        counts = (field.name for field in fields(self) if field.name != "window")
        sums = {name: getattr(self, name) + getattr(other, name) for name in counts}
        return Layer(**sums, window=self.window or other.window)
