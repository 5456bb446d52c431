# yaml-language-server: $schema=models.schema.json
version: 1
registry: ghcr.io/org

defaults:
  triton: "25.08"

models:
  # Small, open and quick to build: for trying trtbake, and for testing clients and manifests.
  smollm2-cpu:
    source: HuggingFaceTB/SmolLM2-135M-Instruct
    gpu: cpu

  smollm2-trt:
    source: HuggingFaceTB/SmolLM2-135M-Instruct
    gpu: auto

  smollm2-pytorch:
    source: HuggingFaceTB/SmolLM2-135M-Instruct
    backend: pytorch
    triton: "26.07"
    gpu: auto

  # No engine converter reads these two, so they are served through TensorRT-LLM's PyTorch backend.
  gpt-oss-20b:
    source: openai/gpt-oss-20b
    backend: pytorch
    triton: "26.07"
    gpu: h100

  qwen3-8b-fp8:
    source: Qwen/Qwen3-8B-FP8
    backend: pytorch
    triton: "26.07"
    gpu: h100
    reasoning: separate

  # The rest are the deployments of five published tutorials. Meta's models are gated: set HF_TOKEN.
  llama3-8b-trt:
    source: meta-llama/Llama-3.1-8B-Instruct
    gpu: h100
    max_batch_size: 64
    max_seq_len: 8192

  llama3-8b-fp8:
    source: meta-llama/Llama-3.1-8B-Instruct
    gpu: h100
    quantization: fp8
    kv_cache_dtype: fp8
    max_batch_size: 64
    max_seq_len: 8192

  # The model's own 131072 positions, with its own rope scaling.
  llama3-70b:
    source: meta-llama/Llama-3.1-70B-Instruct
    gpu: h100
    tensor_parallel: 2
    pipeline_parallel: 2
    max_seq_len: 128k

  # The cache takes the memory that is left, so that it holds whole requests.
  llama2-7b:
    source: meta-llama/Llama-2-7b-hf
    gpu: a10
    max_batch_size: 8
    max_seq_len: 4096

  codellama-34b:
    source: meta-llama/CodeLlama-34b-Instruct-hf
    gpu: h100
    tensor_parallel: 4
    max_batch_size: 4
    max_seq_len: 16k

  mixtral-8x7b:
    source: mistralai/Mixtral-8x7B-Instruct-v0.1
    gpu: h100
    tensor_parallel: 2

  # In the model's own bfloat16: Qwen2 can overflow float16.
  qwen2.5-7b-int4:
    source: Qwen/Qwen2.5-7B-Instruct
    triton: "25.01"
    gpu: l4
    quantization: int4
    max_batch_size: 4
    max_seq_len: 3072

  # One batch size and one length, for the engine and for Triton alike.
  trendyol-7b:
    source: Trendyol/Trendyol-LLM-7b-chat-v1.0
    gpu: a100
    max_batch_size: 64
    max_seq_len: 32k
