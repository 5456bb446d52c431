"""The arguments as pydantic models, which refuse unknown names and take nested configs as dicts."""

from dataclasses import MISSING, fields
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, create_model, model_validator
from tensorrt_llm.llmapi import arguments
from tensorrt_llm.llmapi.arguments import KvCacheArguments, LlmArguments
from tensorrt_llm.lora_helper import LoraConfig


class StrictBaseModel(BaseModel):
    model_config = ConfigDict(extra="forbid")


def _model(name, table, **narrower):
    given = {one.name: (one.type, ... if one.default is MISSING else one.default) for one in fields(table)}
    return create_model(name, __base__=StrictBaseModel, __module__=__name__, **given | narrower)


class CudaGraphConfig(StrictBaseModel):
    batch_sizes: list[int] | None = None
    max_batch_size: NonNegativeInt = 0
    enable_padding: bool = False

    @model_validator(mode="after")
    def _takes_one_limit(self):
        if self.batch_sizes and self.max_batch_size:
            raise ValueError("set only one of batch_sizes and max_batch_size")
        return self


class MoeConfig(StrictBaseModel):
    # 1.3 has AUTO too, which is not known of 1.2.
    backend: Literal["CUTLASS", "CUTEDSL", "WIDEEP", "TRTLLM", "DEEPGEMM", "VANILLA", "TRITON"] = "CUTLASS"
    max_num_tokens: int | None = None


class SchedulerConfig(StrictBaseModel):
    capacity_scheduler_policy: Literal["MAX_UTILIZATION", "GUARANTEED_NO_EVICT", "STATIC_BATCH"] = "GUARANTEED_NO_EVICT"
    context_chunking_policy: Literal["FIRST_COME_FIRST_SERVED", "EQUAL_PROGRESS"] | None = None


KvCacheConfig = _model(
    "KvCacheConfig",
    KvCacheArguments,
    max_attention_window=(Annotated[list[PositiveInt], Field(min_length=1)] | None, None),
    free_gpu_memory_fraction=(float, Field(KvCacheArguments.free_gpu_memory_fraction, ge=0, le=1)),
    max_gpu_total_bytes=(NonNegativeInt, 0),
)
PeftCacheConfig = _model("PeftCacheConfig", arguments.PeftCacheArguments)
NGramDecodingConfig = _model("NGramDecodingConfig", arguments.NGramArguments)
DraftTargetDecodingConfig = _model("DraftTargetDecodingConfig", arguments.DraftTargetArguments)
EagleDecodingConfig = _model("EagleDecodingConfig", arguments.EagleArguments)
MTPDecodingConfig = _model("MTPDecodingConfig", arguments.MtpArguments)
# A mapping becomes the first of these that has its fields.
Speculative = DraftTargetDecodingConfig | EagleDecodingConfig | MTPDecodingConfig | NGramDecodingConfig | None
TorchLlmArgs = _model(
    "TorchLlmArgs",
    LlmArguments,
    kv_cache_config=(KvCacheConfig, Field(default_factory=KvCacheConfig)),
    cuda_graph_config=(CudaGraphConfig | None, Field(default_factory=CudaGraphConfig)),
    moe_config=(MoeConfig, Field(default_factory=MoeConfig)),
    scheduler_config=(SchedulerConfig, Field(default_factory=SchedulerConfig)),
    lora_config=(LoraConfig | None, None),
    peft_cache_config=(PeftCacheConfig | None, None),
    speculative_config=(Speculative, None),
    stream_interval=(PositiveInt, 1),
)
