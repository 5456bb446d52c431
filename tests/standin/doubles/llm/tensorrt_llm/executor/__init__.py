from tensorrt_llm.executor.result import CompletionOutput, RequestError

__all__ = ["CompletionOutput", "RequestError"]
