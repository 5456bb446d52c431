# gpt-oss-20b: written by `./build.py render` from models.yaml. Do not edit.
version: 1
models:
  gpt-oss-20b:
    source: openai/gpt-oss-20b
    backend: pytorch
    triton: '26.07'
    gpu:
      - h100-sxm-80gb
