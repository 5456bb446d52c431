from importlib import import_module

MODULES = {
    "llmapi.llm": ("LLM", "RequestOutput", "RequestError"),
    "llmapi.llm_args": (
        *("CudaGraphConfig", "KvCacheConfig", "MoeConfig", "SchedulerConfig", "TorchLlmArgs"),
        *("NGramDecodingConfig", "DraftTargetDecodingConfig", "EagleDecodingConfig", "MTPDecodingConfig"),
    ),
    "sampling_params": ("GuidedDecodingParams", "SamplingParams"),
}


def __getattr__(name):
    """On demand, since those modules import the tables in this package."""
    for module, names in MODULES.items():
        if name in names:
            return getattr(import_module(f"tensorrt_llm.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
