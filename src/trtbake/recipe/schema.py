"""The keys of models.yaml. The JSON Schema for editors is generated from these classes."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, WithJsonSchema, model_validator

from trtbake.recipe import baked, spellings
from trtbake.recipe.spellings import BadValue

FORMAT_VERSION = 1

DTYPES = ("bfloat16", "float16", "float32")
DTYPE_ALIASES = {"bf16": "bfloat16", "fp16": "float16", "half": "float16", "fp32": "float32"}
QUANTIZATIONS = ("int8", "int4", "int8_sq", "int4_awq", "w4a8_awq", "fp8", "nvfp4")
BACKENDS = ("auto", "tensorrt", "pytorch")
BACKEND_ALIASES = {"trt": "tensorrt", "engine": "tensorrt", "torch": "pytorch"}
REASONING = ("separate", "inline")
SPECULATIONS = ("ngram", "draft", "eagle3", "mtp", "lookahead")
SPECULATION_ALIASES = {"n_gram": "ngram", "draft_model": "draft", "eagle_3": "eagle3", "deepseek_mtp": "mtp"}
METHOD_ALIASES = {"awq": "int4_awq", "smoothquant": "int8_sq", "float8": "fp8", "fp4": "nvfp4"}
SAME_ON_EVERY_GPU = (
    *("source", "revision", "trust_remote_code", "license", "calibration"),
    *("base_model", "adapters", "max_adapter_rank", "adapter_modules", "speculation"),
    *("backend", "triton", "base_image", "runtime_base_image"),
    *("gpu", "overrides"),
)
IGNORED_PREFIX = "x-"


def _suggesting(choices: Sequence[str]) -> WithJsonSchema:
    """Editors offer the usual spellings without marking the other accepted ones as wrong."""
    return WithJsonSchema({"anyOf": [{"enum": list(choices)}, {"type": "string"}]})


def _argument_list(value: Any) -> Any:
    if isinstance(value, str):
        raise BadValue("needs a list of arguments", 'Write it like ["--tokens_per_block", "64"].')
    return value


def _backend(value: Any) -> str:
    return spellings.one_of(BACKENDS, BACKEND_ALIASES)(value) or "auto"


def _speculation_method(value: Any) -> str:
    if not (method := spellings.one_of(SPECULATIONS, SPECULATION_ALIASES)(value)):
        raise BadValue(f"`{value}` is no method", f"Name one of {', '.join(SPECULATIONS)}, or remove `speculation`.")
    return str(method)


def _speculation(value: Any) -> Any:
    """A method by itself stands for the section, and `off` for none."""
    if not isinstance(value, str | bool):
        return value
    return None if spellings.text(value).lower() in spellings.NO_VALUE else {"method": value}


def _source_section(value: Any) -> Any:
    return {"source": value} if isinstance(value, str) else value


def _format_version(value: Any) -> int:
    if spellings.count(value) > FORMAT_VERSION:
        raise BadValue(f"format {value} is newer than this trtbake reads", "Upgrade trtbake.")
    return FORMAT_VERSION


def _exact_text(value: Any) -> str:
    spellings.passage(value)
    return baked.text_of(str(value))


def _without_cancelled(value: Any) -> Any:
    return {name: text for name, text in value.items() if text is not None} if isinstance(value, dict) else value


def _only_overridable(value: Any) -> Any:
    """The other keys are refused with a reason of their own, whatever their values."""
    return {key: value[key] for key in value if key not in SAME_ON_EVERY_GPU} if isinstance(value, dict) else value


NUMBER_OR_TEXT = WithJsonSchema({"type": ["number", "string"]})
ONE_OR_MANY = WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}})
ANY_SCALAR = WithJsonSchema({"type": ["boolean", "number", "string"]})

Text = Annotated[str, BeforeValidator(spellings.text), ANY_SCALAR]
Line = Annotated[str, BeforeValidator(spellings.line), ANY_SCALAR]
Passage = Annotated[str, BeforeValidator(spellings.passage), ANY_SCALAR]
Count = Annotated[int, BeforeValidator(spellings.count), NUMBER_OR_TEXT]
Fraction = Annotated[float, BeforeValidator(spellings.fraction), NUMBER_OR_TEXT]
Switch = Annotated[bool, BeforeValidator(spellings.switch)]
Source = Annotated[str, BeforeValidator(spellings.source)]
Revision = Annotated[str, BeforeValidator(spellings.revision), NUMBER_OR_TEXT]
Release = Annotated[str, BeforeValidator(spellings.release), NUMBER_OR_TEXT]
Image = Annotated[str, BeforeValidator(spellings.image_reference)]
GpuNames = Annotated[tuple[str, ...], BeforeValidator(spellings.listed(spellings.gpu_name)), ONE_OR_MANY]
Names = Annotated[tuple[str, ...], BeforeValidator(spellings.listed(spellings.line)), ONE_OR_MANY]
Arguments = Annotated[tuple[Text, ...], BeforeValidator(_argument_list)]
NamedTexts = Annotated[
    dict[str, Annotated[str, BeforeValidator(_exact_text)]],
    BeforeValidator(_without_cancelled),
    WithJsonSchema({"type": "object", "additionalProperties": {"type": ["boolean", "number", "string", "null"]}}),
]
Dtype = Annotated[str | None, BeforeValidator(spellings.one_of(DTYPES, DTYPE_ALIASES)), _suggesting(DTYPES)]
Quantization = Annotated[
    str | None, BeforeValidator(spellings.one_of(QUANTIZATIONS, METHOD_ALIASES)), _suggesting(QUANTIZATIONS)
]
CacheDtype = Annotated[
    str | None,
    BeforeValidator(spellings.one_of(("fp8", "int8"), METHOD_ALIASES)),
    _suggesting(("fp8", "int8")),
]
Backend = Annotated[str, BeforeValidator(_backend), _suggesting(BACKENDS)]
Reasoning = Annotated[str | None, BeforeValidator(spellings.one_of(REASONING)), _suggesting(REASONING)]
Capability = Annotated[
    str,
    BeforeValidator(spellings.matching(r"[0-9]{1,2}\.[0-9]", "a compute capability", 'Write it like "8.9".')),
    NUMBER_OR_TEXT,
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys_and_unwrap_urls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return {} if data is None else data
        data = {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}
        if "source" in cls.model_fields and isinstance(data.get("source"), str):
            data["source"], revision = spellings.split_hub_url(data["source"])
            if revision:
                data.setdefault("revision", revision)
        return data


class Calibration(Section):
    source: Source = Field(description="A Hub data set, or a .jsonl, .json, .csv, .txt or .parquet file.")
    revision: Revision | None = Field(None, description="The data set's branch, tag or commit.")
    subset: Line | None = Field(None, description="The folder to use, in a data set that has several.")
    column: Line = Field("text", description="The column that holds the text.")
    samples: Count = Field(512, description="How many rows to use.")


class ModelSource(Section):
    source: Source = Field(description="A Hub id, or a folder relative to this file.")
    revision: Revision | None = Field(None, description="The branch, tag or commit to lock. Default: main.")


class Speculation(Section):
    method: Annotated[str, BeforeValidator(_speculation_method), _suggesting(SPECULATIONS)] = Field(
        description="`ngram`, `draft`, `eagle3` or `mtp` on the PyTorch backend, and `lookahead` on an engine."
    )
    source: Source | None = Field(None, description="The model that guesses, for `draft` and `eagle3`.")
    revision: Revision | None = Field(None, description="Its branch, tag or commit to lock. Default: main.")
    tokens: Count | None = Field(None, description="How many tokens are guessed ahead. Default: by the method.")


class ExtraArguments(Section):
    convert: Arguments = Field((), description="For the converter or quantize.py.")
    build: Arguments = Field((), description="For trtllm-build.")


class Check(Section):
    prompt: str = Field(description="What to ask.")
    contains: Passage = Field(description="Text that the answer must hold.")
    adapter: Line | None = Field(None, description="The one of `adapters` to ask. Default: the model itself.")


CalibrationOrSource = Annotated[Calibration, BeforeValidator(_source_section, json_schema_input_type=Calibration | str)]
NamedModel = Annotated[ModelSource, BeforeValidator(_source_section, json_schema_input_type=ModelSource | str)]
SpeculationOrMethod = Annotated[
    Speculation | None, BeforeValidator(_speculation, json_schema_input_type=Speculation | str | bool | None)
]


class Settings(Section):
    """One model's keys. All of them are allowed under `defaults` too."""

    source: Source | None = Field(None, description="A Hub id, or a folder relative to this file. Required.")
    revision: Revision | None = Field(None, description="The branch, tag or commit to lock. Default: main.")
    base_model: NamedModel | None = Field(
        None, description="What the adapter in `source` is merged into. Default: the model that it names."
    )
    adapters: dict[Annotated[str, BeforeValidator(spellings.adapter_name)], NamedModel] = Field(
        {}, description="LoRA adapters to serve beside the model, by the `model` that a request names."
    )
    max_adapter_rank: Count = Field(64, description="The highest rank of `adapters` that is built for.")
    adapter_modules: Names | None = Field(
        None, description="The matrices that `adapters` may change, such as q_proj. Default: all of a layer's."
    )
    speculation: SpeculationOrMethod = Field(None, description="Guess several tokens, and check them in one step.")
    backend: Backend = Field("auto", description="How TensorRT-LLM runs it. `auto`: an engine if a converter reads it.")
    triton: Release = Field(
        "25.08", description="The release of NVIDIA's image, for compiling and serving. For `pytorch`: 26.07."
    )
    gpu: GpuNames = Field(
        ("auto",), description="A GPU's name, a list of them (one image each), `auto` (this host's) or `cpu`."
    )
    dtype: Dtype = Field(None, description="The type of weights and activations. Default: the model's own.")
    quantization: Quantization = Field(None, description="How to compress the weights.")
    kv_cache_dtype: CacheDtype = Field(None, description="The type of the KV cache. Default: `dtype`.")
    calibration: CalibrationOrSource | None = Field(
        None, description="Sample text for methods that calibrate. Default: CNN/DailyMail articles."
    )
    tensor_parallel: Count = Field(1, description="GPUs that share each layer.")
    pipeline_parallel: Count = Field(1, description="Stages that the layers are divided into.")
    expert_parallel: Count = Field(1, description="Groups of experts, within the `tensor_parallel` GPUs.")
    max_batch_size: Count | None = Field(None, description="Requests in flight. Default: chosen to fit.")
    max_seq_len: Count | None = Field(None, description="Tokens of prompt and answer together. Default: chosen to fit.")
    max_num_tokens: Count | None = Field(None, description="Tokens in one engine step. Default: chosen.")
    kv_cache_fraction: Fraction = Field(0.9, description="The share of free GPU memory for the KV cache.")
    prefix_caching: Switch | None = Field(
        None, description="Whether requests that start alike share KV cache. Default: on where the plan allows it."
    )
    warm_up: Switch = Field(True, description="For `pytorch`: whether the build loads the model to bake its kernels.")
    default_max_tokens: Count = Field(1024, description="The answer's limit where a request names none.")
    streaming: Switch = Field(True, description="Whether answers can be streamed. Off allows `/infer`.")
    trust_remote_code: Switch = Field(False, description="Allow Python code from the model's repository.")
    chat_template: str | None = Field(None, description="A Jinja file or text to use instead of the model's.")
    reasoning: Reasoning = Field(
        None, description="Whether chat answers give a model's reasoning apart from its text. Default: inline."
    )
    served_names: Names | None = Field(None, description="Model names in the API. Default: the entry's name.")
    license: Line | None = Field(None, description="The licence for the labels. Default: the model card's.")
    base_image: Image | None = Field(None, description="A mirror of the base image.")
    runtime_base_image: Image | None = Field(None, description="The same base with security patches.")
    max_layer_size: Annotated[ByteSize, NUMBER_OR_TEXT] | None = Field(
        None, description="The largest layer that the registry takes, such as 10GB."
    )
    checks: tuple[Check, ...] = Field((), description="Prompts, each with text that its answer must contain.")
    extra_args: ExtraArguments = Field(ExtraArguments(), description="Further arguments for NVIDIA's tools.")
    triton_parameters: dict[Text, Text] = Field({}, description="Template placeholders and their values.")
    env: NamedTexts = Field({}, description="Environment variables of the image. No secrets.")
    labels: NamedTexts = Field({}, description="Further labels of the image.")
    # Empty in a recipe's settings, as the recipe holds what they come to.
    overrides: dict[str, Annotated["Settings", BeforeValidator(_only_overridable)] | None] = Field(
        {}, description="Settings for one GPU of the list, which is then sized by itself."
    )


class DescribedGpu(Section):
    capability: Capability = Field(description="Compute capability, such as 8.9.")
    sm_count: Count = Field(description="Streaming multiprocessors.")
    memory_mib: Count = Field(description="Total memory in MiB, as nvidia-smi prints it.")


class CatalogueFile(Section):
    """The catalogue of models that trtbake builds."""

    version: Annotated[int, BeforeValidator(_format_version)] = Field(
        FORMAT_VERSION, description="The version of this file's format."
    )
    registry: Annotated[str, BeforeValidator(spellings.registry)] | None = Field(
        None, description="The prefix of the images' names, such as ghcr.io/org."
    )
    gpus: dict[Annotated[str, BeforeValidator(spellings.gpu_name)], DescribedGpu] = Field(
        {}, description="GPUs that are missing from the built-in table."
    )
    defaults: Settings = Field(Settings(), description="Settings for every model that leaves them out.")
    models: dict[Annotated[str, BeforeValidator(spellings.model_name)], Settings] = Field(
        {}, description="The models, by the name of their image."
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_ignored_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if not key.startswith(IGNORED_PREFIX)}


def json_schema() -> dict[str, Any]:
    schema = CatalogueFile.model_json_schema()
    override, _ = schema["$defs"]["Settings"]["properties"]["overrides"]["additionalProperties"]["anyOf"]
    override["propertyNames"] = {"not": {"enum": list(SAME_ON_EVERY_GPU)}}
    schema["patternProperties"] = {f"^{IGNORED_PREFIX}": {"description": "Ignored. A place for YAML anchors."}}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
