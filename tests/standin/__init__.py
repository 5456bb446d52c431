"""A stand-in for NVIDIA's Triton image with TensorRT-LLM. It holds no TensorRT, and proves nothing about it.

Real: the Triton server, Open MPI, Python 3.12 and transformers 4.
Doubles: the driver, the converters, trtllm-build, the tensorrtllm backend, the templates and the three Python models.
tests/unit/test_standin.py compares the templates and the flags with NVIDIA's.
"""
