"""A model's dimensions and layers, read from its config.json."""

from dataclasses import dataclass

from trtbake.model import stacks
from trtbake.model.architectures import ARCHITECTURES, Architecture
from trtbake.model.config import Config, Section
from trtbake.model.dimensions import Dimensions, read_dimensions
from trtbake.model.layers import MOST_LAYERS, Layer
from trtbake.model.naming import read_architecture
from trtbake.model.spellings import SPELLINGS
from trtbake.model.vision import TOWERS

# A multimodal model may state these for the whole only.
INHERITED = ("dtype", "torch_dtype", "tie_word_embeddings")


@dataclass(frozen=True)
class Shape(Dimensions):
    # No more than MOST_LAYERS. A count beyond that is left for the weights to contradict, which names the real one.
    first_layers: tuple[Layer, ...]
    latent_attention: bool
    # What tensor parallelism must divide for the recurrent layers. 0 without any.
    recurrent_groups: int
    state_dtype: str | None
    # The tower and its projector.
    vision_parameters: int
    text_model_type: str | None

    @property
    def stack(self) -> tuple[Layer, ...]:
        """Each decoder layer that is served, so none that only predicts further tokens."""
        if self.layers > MOST_LAYERS:
            raise Section({}).bad("num_hidden_layers", f"at most {MOST_LAYERS}")
        return self.first_layers

    @property
    def multimodal(self) -> bool:
        return self.layout.vision is not None

    @property
    def other_parameters(self) -> int:
        """The embedding, the final norm, and the head unless it is tied."""
        return self.embedding_weights * (1 if self.tied else 2) + self.final_parameters

    @property
    def parameters(self) -> int:
        layers = sum(layer.parameters for layer in self.first_layers) * self.layers // len(self.first_layers)
        return layers + self.other_parameters + self.vision_parameters


def _language_model(whole: Section, layout: Architecture) -> Section:
    if not layout.vision:
        return whole
    if not (text := whole.inner("text_config")).values:
        raise whole.bad("text_config", "an object that describes the language model")
    unstated = (key for key in INHERITED if text.get(key) is None and key in whole.values)
    text = text.changed({key: whole.get(key) for key in unstated})
    # transformers 5 goes by the outer key, and saves an inner default that may contradict it.
    if whole.get("tie_word_embeddings") is False and not str(whole.get("transformers_version", "4.")).startswith("4."):
        return text.changed({"tie_word_embeddings": False})
    return text


def read_shape(config: Config) -> Shape:
    architecture = read_architecture(config)
    layout, whole = ARCHITECTURES[architecture], Section(config)
    text = _language_model(whole, layout).with_defaults(layout.defaults)
    text = text.changed(SPELLINGS[layout.spelling](text))
    sizes = read_dimensions(architecture, text)
    groups = stacks.recurrent_groups(layout, text)
    return Shape(
        **vars(sizes),
        first_layers=stacks.first_layers(sizes, text),
        latent_attention=layout.spelling == "latent",
        recurrent_groups=groups,
        state_dtype=text.text("mamba_ssm_cache_dtype") if groups else None,
        vision_parameters=TOWERS[layout.vision](whole, sizes.hidden) if layout.vision else 0,
        text_model_type=text.text("model_type") if layout.vision else None,
    )
