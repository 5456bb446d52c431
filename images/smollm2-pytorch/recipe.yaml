# smollm2-pytorch: written by `./build.py render` from models.yaml. Do not edit.
version: 1
models:
  smollm2-pytorch:
    source: HuggingFaceTB/SmolLM2-135M-Instruct
    backend: pytorch
    triton: '26.07'
