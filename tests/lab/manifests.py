"""The manifest of an 8B model on one H100. Others are made from it with dataclasses.replace."""

from trtbake_server.manifest import GpuRecord, Manifest, ModelRecord, ServerRecord

MANIFEST = Manifest(
    name="model",
    served_names=["model", "org/alias"],
    toolchain="trtllm",
    release="25.08",
    versions={"cuda": "12.9.0.043", "tensorrt": "10.11.0.33"},
    engine_key="",
    model=ModelRecord("org/model", None, None, "LlamaForCausalLM", 8_030_261_248),
    gpu=GpuRecord("h100-sxm-80gb", [9, 0], 132, 81559),
    ranks=1,
    dtype="bfloat16",
    quantization=None,
    kv_cache_dtype=None,
    max_batch_size=4,
    max_seq_len=8192,
    max_num_tokens=8192,
    max_prompt_tokens=8191,
    default_max_tokens=1024,
    streaming=True,
    guided_decoding=True,
    weights_bytes_per_gpu=16_060_522_496,
    runtime_bytes_per_gpu=3 << 30,
    kv_bytes_per_token=131072,
    checks=[],
    server=ServerRecord(["/opt/tritonserver/bin/tritonserver"], {}, None),
)
