# qwen3-8b-fp8: written by `./build.py render` from models.yaml. Do not edit.
version: 1
models:
  qwen3-8b-fp8:
    source: Qwen/Qwen3-8B-FP8
    backend: pytorch
    triton: '26.07'
    gpu:
      - h100-sxm-80gb
    reasoning: separate
