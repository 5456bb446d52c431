"""Rules that hold for engines and for the PyTorch backend alike. Each yields the problems that it finds."""

from collections.abc import Iterable, Iterator, Mapping

from trtbake.errors import Change, Problem
from trtbake.toolchains.design import Obstacle, Target
from trtbake.toolchains.nvidia.releases import RELEASES, Version

MOST_GPUS = 8
# The first TensorRT-LLM that serves each compute capability, from its support matrix and release notes.
FIRST_VERSION_FOR_SM = {
    80: (0, 17),
    86: (0, 17),
    89: (0, 17),
    90: (0, 17),
    100: (0, 17),
    103: (1, 1),
    120: (0, 20),
}
HEAD_SIZES = (32, 48, 64, 80, 96, 104, 112, 128, 144, 160, 192, 224, 256)
# Head sizes that attention supports, but not its paged context kernels.
HEAD_SIZES_WITHOUT_PAGED_CONTEXT = (112, 144, 224)
UNQUANTIZED_SOURCE = "Name the unquantized model as `source`, and set `quantization`."


def nearest(key: str, asked: int, allowed: Iterable[int]) -> list[Change]:
    return [{key: size} for size in sorted(allowed, key=lambda size: (abs(size - asked), size)) if size != asked]


def either(choices: Iterable[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


def older_than(target: Target, version: Version) -> bool:
    release = RELEASES.get(target.release)
    return release is not None and release.tensorrt_llm < version


def needs_version(target: Target, version: Version, what: str) -> Iterator[Problem]:
    if older_than(target, version):
        newer = [name for name, release in RELEASES.items() if release.tensorrt_llm >= version]
        yield Problem(
            "triton",
            f"{what} needs TensorRT-LLM {version[0]}.{version[1]}, which Triton has from {newer[0]}",
            "Choose a newer release.",
            candidates=[{"triton": newer[0]}],
        )


def gpu_is_supported(target: Target) -> Iterator[Problem]:
    gpu = target.gpu
    if gpu.arm:
        yield Problem(
            "gpu",
            f"{gpu.name} has an Arm CPU, on which trtbake has not been tested",
            f"Build on such a machine. Check that the {target.release} base image is published for linux/arm64"
            f"{f', and that one machine has {target.ranks} of these GPUs' if target.ranks > 1 else ''}.",
            severity="warning",
        )
    if gpu.sm < min(FIRST_VERSION_FOR_SM):
        reason = f"TensorRT-LLM needs compute capability 8.0 or later, and the target is {gpu}"
        yield Problem("gpu", reason, "Choose a newer GPU.", candidates=[{"gpu": "l4-24gb"}])
    elif version := FIRST_VERSION_FOR_SM.get(gpu.sm):
        yield from needs_version(target, version, str(gpu))
    else:
        reason = f"TensorRT-LLM's support matrix does not list {gpu}"
        yield Problem("gpu", reason, "Try a small model first.", severity="warning")


def head_size_has_kernels(target: Target) -> Iterator[Problem]:
    if target.shape.head_size not in HEAD_SIZES and not target.shape.latent_attention:
        reason = f"attention has no kernel for head size {target.shape.head_size}"
        yield Problem("source", reason, f"Choose a model whose head size is one of {HEAD_SIZES}.")


def head_size_obstacle(target: Target) -> Obstacle | None:
    if (size := target.shape.head_size) in HEAD_SIZES_WITHOUT_PAGED_CONTEXT:
        return Obstacle("source", f"paged context attention has no kernel for head size {size}")
    return None


def window_obstacle(window: int) -> Obstacle:
    """Reuse is not known to be sound with a sliding window in every release."""
    reason = f"requests may be longer than the model's sliding window of {window:,} tokens"
    return Obstacle("max_seq_len", reason, [{"max_seq_len": window}])


def one_machine(target: Target, other_tensor_sizes: Iterable[Change]) -> Iterator[Problem]:
    if target.ranks > MOST_GPUS:
        stages = max(MOST_GPUS // target.settings.tensor_parallel, 1)
        yield Problem(
            "tensor_parallel",
            f"{target.ranks} GPUs are asked for, and an image runs on one machine with at most {MOST_GPUS}",
            "Lower `tensor_parallel` or `pipeline_parallel`.",
            candidates=[{"pipeline_parallel": stages}, *other_tensor_sizes],
        )


def fault_of_expert_groups(target: Target) -> str | None:
    shape, ranks, groups = target.shape, target.settings.tensor_parallel, target.settings.expert_parallel
    if groups > 1 and not shape.experts:
        return f"{shape.architecture} has no experts"
    if ranks % groups:
        return f"expert groups are made of the {ranks} tensor parallel GPUs, which do not divide by {groups}"
    if shape.experts % groups:
        return f"{shape.experts} experts do not divide by {groups}"
    if shape.experts and shape.intermediate % (ranks // groups):
        return f"an expert's width of {shape.intermediate} does not divide by {ranks // groups}"
    return None


def other_expert_groups(target: Target) -> list[Change]:
    ranks = target.settings.tensor_parallel
    divisors = [size for size in range(1, min(ranks, MOST_GPUS) + 1) if ranks % size == 0]
    return nearest("expert_parallel", target.settings.expert_parallel, divisors)


def dtype_is_sixteen_bits(target: Target, used: str) -> Iterator[Problem]:
    own = target.shape.dtype
    if used == "float32":
        reason = "TensorRT-LLM's fast attention has no float32 kernels"
        yield Problem("dtype", reason, "Use bfloat16 or float16.", candidates=[{"dtype": None}])
    elif used == "float16" and own in ("bfloat16", "float32"):
        reason = f"float16 has less range than the model's own {own}; some models then write only garbage"
        yield Problem("dtype", reason, "Remove `dtype`, unless you have checked the answers.", severity="warning")
    elif own == "float32":
        reason = f"the model is stored in float32 and will be computed in {used}"
        yield Problem("dtype", reason, "Check the answers.", severity="warning")


def cache_dtype_is_trusted(target: Target) -> Iterator[Problem]:
    # Issues 4218 and 2699 of NVIDIA/TensorRT-LLM. Qwen2.5 has the architecture of Qwen2.
    if target.shape.architecture == "Qwen2ForCausalLM" and target.settings.kv_cache_dtype == "fp8":
        reason = "users of TensorRT-LLM report that Qwen2.5 writes garbage with an FP8 cache"
        yield Problem("kv_cache_dtype", reason, "Remove it, unless you have checked the answers.", severity="warning")


def instead(key: str | None) -> str:
    return f"Remove it, and set `{key}` instead." if key else "Remove it."


def triton_parameters_only_add(target: Target, planned: Mapping[str, str | None]) -> Iterator[Problem]:
    """`planned` is what the plan sets, with the key of models.yaml that decides it where there is one."""
    asked = target.settings.triton_parameters
    allowed = {name: value for name, value in asked.items() if name not in planned}
    for name in (name for name in asked if name in planned):
        yield Problem(
            f"triton_parameters.{name}",
            "is set by the plan",
            instead(planned[name]),
            candidates=[{"triton_parameters": allowed or None}],
        )
