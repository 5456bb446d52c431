"""A stand-in for NVIDIA's Triton image with TensorRT-LLM. It holds no TensorRT, and proves nothing about it.

Real: the Triton server, Open MPI, Python 3.12 and transformers 4; on request, CPU torch and ModelOpt.
Doubles: the driver, the converters, trtllm-build, the tensorrtllm backend, the templates and the three Python models.
From TensorRT-LLM 1.2, doubles/llm adds `LLM` and FlashInfer's caches, over the real mpi4py and openai.
tests/unit/test_standin.py compares the templates, the flags and the arguments with NVIDIA's.
"""
