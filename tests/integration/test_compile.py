"""The trtllm toolchain on the stand-in base. These run trtbake's own side; no TensorRT is involved."""

import json
import os
import shutil
import signal
from functools import partial
from pathlib import Path

import pytest

from lab import images
from lab.services import wait_for
from lab.tiny_model import family, tiny_model
from lab.wheels import wheels
from standin import gpu
from trtbake.plan.parts import PARTS
from trtbake.toolchains import templates

# Its store starts containers and takes images of many layers at less cost than the containerd store.
pytestmark = pytest.mark.on_daemon("old_docker")

MIXTRAL = {**family("MixtralForCausalLM", "mixtral"), "num_local_experts": 4}
AWQ = {"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "gemm"}}
# Those that the catalogue lacks: changes to the model, the entry's settings, the GPU, and the expected quant_algo.
SHAPES = {
    "tensor parallel, awq source": (AWQ, {"tensor_parallel": 4}, gpu.H100, "W4A16_GPTQ"),
    "tensor and pipeline, nvfp4 on 26.07": (
        {},
        {"tensor_parallel": 2, "pipeline_parallel": 2, "quantization": "nvfp4", "triton": "26.07"},
        gpu.B200,
        "NVFP4",
    ),
    "experts": (MIXTRAL, {"tensor_parallel": 2, "expert_parallel": 2}, gpu.H100, None),
    "starcoder2, int8 cache": (
        family("Starcoder2ForCausalLM", "starcoder2"),
        {"kv_cache_dtype": "int8"},
        gpu.A100,
        None,
    ),
}


@pytest.fixture
def standin(standin_in, docker):
    return partial(standin_in, docker)


@pytest.fixture
def entry(project, standin, request):
    """Writes a catalogue with one tiny model, `m`, whose engine no other test has compiled."""

    def write(config=None, **settings):
        tiny_model(project.folder / "tiny", _name_or_path=request.node.name, **(config or {}))
        (project.folder / "samples.txt").write_text("Some text.\nMore text.\n")
        base = {"base_image": standin(settings.get("triton", "25.08")), "calibration": "./samples.txt"}
        project.write({"m": {"source": "./tiny", "gpu": "h100", **base, **settings}})

    return write


def bundle_of(project, docker, image):
    """The cached folder that the image was assembled from."""
    manifest = images.manifest_of(docker, image)
    files = Path(project.environment["TRTBAKE_CACHE"]).glob("bundles/*/manifest.json")
    (folder,) = [file.parent for file in files if json.loads(file.read_text()) == manifest]
    return folder, manifest


def llm_config(bundle):
    return templates.parse((bundle / "repository/tensorrt_llm/config.pbtxt").read_text())


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.slow
def test_other_shapes_build(project, docker, entry, shape):
    config, settings, card, algorithm = SHAPES[shape]
    docker.attach_gpus(card)
    entry(config, gpu=card[0], **settings)
    built = project.run("build", "m")
    assert "follows the engine" not in built.stderr
    bundle, manifest = bundle_of(project, docker, built.stdout.strip())
    model = json.loads((bundle / "engine/config.json").read_text())["pretrained_config"]
    ranks = settings.get("tensor_parallel", 1) * settings.get("pipeline_parallel", 1)
    assert manifest["ranks"] == len(list(bundle.glob("engine/rank*.engine"))) == ranks
    assert model["quantization"]["quant_algo"] == algorithm
    assert model["mapping"]["moe_ep_size"] == settings.get("expert_parallel", 1)
    assert manifest["gpu"]["capability"] == list(card[1:3])
    assert manifest["guided_decoding"]


def test_a_repeat_and_a_serving_change_compile_nothing(project, docker, entry):
    entry()
    first = project.run("build", "m", "--tag", "v1")
    assert "Running the build step" in first.stderr
    image = first.stdout.strip()
    assert image.startswith("m:25.08-h100-sxm-80gb-")
    assert len({docker.inspect(name)["Id"] for name in (image, "m:latest", "m:h100-sxm-80gb", "m:v1")}) == 1
    top = {name.partition("/")[0] for name in images.files_of(docker, image)}
    assert top == set(PARTS)
    assert not [name for name in images.files_of(docker, image) if name.endswith(".safetensors")]

    docker.attach_gpus()  # From here on, anything that needs a GPU would fail.
    assert project.build("m") == image
    entry(streaming=False, chat_template="{{ messages }}", triton_parameters={"bls_instance_count": 3})
    changed = project.build("m", "--no-moving-tags")
    assert changed != image
    assert docker.inspect("m:latest")["Id"] == docker.inspect(image)["Id"]
    bundle, _ = bundle_of(project, docker, changed)
    assert not llm_config(bundle).model_transaction_policy.decoupled
    assert (bundle / "tokenizer/chat_template.jinja").read_text() == "{{ messages }}"


@pytest.mark.slow
def test_the_image_follows_an_engine_that_differs_from_the_plan(project, docker, entry):
    faults = {"unpaged": True, "batch": 3, "grammar": "xgrammar is missing"}
    entry(
        {"standin_faults": faults},
        max_batch_size=8,
        max_num_tokens=128,
        extra_args={"build": ["--logits_dtype", "float16"]},
    )
    built = project.run("build", "m")
    for said in ("max_batch_size 3, where 8", "use_paged_context_fmha False", "guided decoding is off"):
        assert said in built.stderr
    bundle, manifest = bundle_of(project, docker, built.stdout.strip())
    llm = llm_config(bundle)
    assert (llm.max_batch_size, manifest["max_prompt_tokens"], manifest["guided_decoding"]) == (3, 128, False)
    assert llm.parameters["enable_chunked_context"].string_value == "false"
    logits = next(output for output in llm.output if output.name == "context_logits")
    assert "TYPE_FP16" in str(logits)


@pytest.mark.slow
def test_the_compiler_sees_no_stray_weights_no_remote_code_and_no_newer_keys(project, docker, entry):
    rope = {"rope_theta": None, "rope_parameters": {"rope_type": "default", "rope_theta": 777.0}}
    entry({"auto_map": {"AutoConfig": "custom.Config"}, **rope})
    model = (project.folder / "tiny").rename(project.folder / 'avila,"x')
    (project.folder / "tiny").symlink_to(model)
    (model / "custom.py").write_text("raise SystemExit('remote code ran')")
    shutil.copy(model / "model.safetensors", model / "consolidated.safetensors")
    docker.attach_gpus(gpu.A10, gpu.H100)
    bundle, manifest = bundle_of(project, docker, project.build("m"))
    assert json.loads((bundle / "engine/config.json").read_text())["pretrained_config"]["rotary_base"] == 777
    assert not list(bundle.glob("tokenizer/*.py"))
    with (bundle / "engine/rank0.engine").open("rb") as engine:
        assert json.loads(engine.readline())["sm"] == 90
    assert manifest["model"]["source"] == "folder:tiny"


@pytest.mark.slow
def test_remote_code_runs_only_with_consent(project, entry):
    config = {"auto_map": {"AutoConfig": "custom.Config"}, "model_type": "novel"}
    entry(config)
    (project.folder / "tiny/custom.py").write_text("raise SystemExit('remote code ran')")
    assert "set `trust_remote_code: true`" in project.run("build", "m", expect=2).stderr
    entry(config, trust_remote_code=True)
    assert "remote code ran" in project.run("build", "m", expect=1).stderr


@pytest.mark.parametrize(
    ("cards", "settings", "message"),
    [
        ([gpu.A100], {}, "target is h100-sxm-80gb (sm_90, 132 SMs, 80 GiB), but the build GPU is NVIDIA A100"),
        ([], {}, "compiling needs a GPU"),
        ([gpu.H100], {"extra_args": {"build": ["--tokens_per_blok", "8"]}}, "Did you mean `--tokens_per_block`"),
        ([gpu.H100], {"triton_parameters": {"cuda_graphs": "on"}}, "in none of the base's templates"),
        ([gpu.H100], {"triton": "25.10"}, "is Triton 25.08, but the plan is for 25.10"),
    ],
    ids=["another GPU", "no GPU", "an absent flag", "an absent placeholder", "another release"],
)
def test_the_probe_refuses_before_any_weights_are_downloaded(project, docker, standin, hub, cards, settings, message):
    hub.publish("org/tiny", tiny_model(project.folder / "tiny"))
    docker.attach_gpus(*cards)
    project.write({"m": {"source": "org/tiny", "gpu": "h100", "base_image": standin(), **settings}})
    assert message in project.run("build", "m", expect=2).stderr
    assert "model.safetensors" not in hub.downloads


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("rm -r /app/all_models", "has no template for ensemble"),
        ("rm -r /opt/venv-tritonserver/lib/python3.12/site-packages/tensorrt_llm-*", "has no tensorrt_llm package"),
    ],
    ids=["no templates", "no package"],
)
@pytest.mark.slow
def test_a_base_that_cannot_build_engines(project, docker, standin, entry, script, message):
    entry(base_image=images.derived(docker, standin(), "localhost/standin-broken", script))
    assert message in project.run("build", "m", expect=2).stderr


@pytest.mark.slow
def test_moved_converters_are_found_unreadable_help_only_warns_and_the_probe_runs_once(project, docker, standin, entry):
    tool = "/opt/venv-tritonserver/bin/trtllm-build"
    crash = f"printf '#!/bin/sh\\nexit 3' > {tool}"
    base = images.derived(
        docker, standin(), "localhost/standin-odd", f"mv /app/examples/models/core/* /app/examples && {crash}"
    )
    entry({"standin_faults": {"rope": True}, "rope_scaling": {"type": "linear", "factor": 2.0}}, base_image=base)
    first, second = (project.run("build", "m", expect=1).stderr for _ in range(2))
    assert "the help of trtllm-build can't be read" in first
    assert "$ python3 /app/examples/llama/convert_checkpoint.py" in first
    assert "has the rope scaling None instead of" in first
    assert ("Reading the help" in first, "Reading the help" in second) == (True, False)


def test_without_the_container_toolkit_the_message_says_so(project, docker, entry):
    entry()
    hook = docker.folder / "driver/nvidia-container-runtime-hook"
    working = hook.read_text()
    try:
        hook.write_text("#!/bin/sh\necho 'nvidia-container-cli: initialization error' >&2\nexit 1\n")
        assert "Docker can't give a container a GPU" in project.run("build", "m", expect=2).stderr
    finally:
        hook.write_text(working)


@pytest.mark.slow
def test_failures_have_their_own_messages_and_the_next_run_resumes(project, entry):
    entry({"standin_faults": {"convert": "disk", "build": "killed"}})
    assert "the disk is full (during the convert step" in project.run("build", "m", expect=1).stderr
    assert "the build step was killed (exit 137)" in project.run("build", "m", expect=1).stderr
    assert "Reusing the finished convert step" in project.run("build", "m").stderr


def test_a_tool_that_exits_0_without_its_output_is_a_failure(project, entry):
    entry({"standin_faults": {"convert": "silent"}})
    assert "the checkpoint lacks config.json, rank0.safetensors" in project.run("build", "m", expect=1).stderr


@pytest.mark.parametrize(
    "interruption",
    [
        pytest.param(signal.SIGINT, id="Ctrl-C"),
        # The containerd store is the one that fails two builds of one name.
        pytest.param(signal.SIGKILL, id="SIGKILL", marks=pytest.mark.on_daemon("current_docker")),
    ],
)
@pytest.mark.slow
def test_after_an_interruption_two_builds_at_once_finish_one_whole_engine(project, docker, entry, interruption):
    entry({"standin_faults": {"build": "hang"}})
    running = docker.containers()
    with project.start("build", "m") as interrupted:
        assert any("stand-in fault: hang" in line for line in interrupted.stderr)
        assert docker.containers() > running
        os.kill(interrupted.pid, interruption)
        assert interrupted.wait() in (130, -signal.SIGKILL)
    wait_for(lambda: docker.containers() <= running, "the compiler's container to end")

    builds = [project.start("build", "m") for _ in range(2)]
    (first, first_log), (second, second_log) = (build.communicate() for build in builds)
    assert [build.returncode for build in builds] == [0, 0], first_log + second_log
    assert first == second
    assert (first_log + second_log).count("Running the build step ...") == 1
    assert "Running the convert step" not in first_log + second_log
    bundle, _ = bundle_of(project, docker, first.strip())
    assert (bundle / "engine/rank0.engine").stat().st_size > 1_000_000


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "release"), [("auto", "25.08"), ("pytorch", "26.07")])
def test_the_local_executor_in_a_triton_container_under_a_user_without_a_name(
    project, docker, standin, entry, backend, release
):
    """As on a cluster: trtbake itself runs in the base, with no Docker, and serves as local processes."""
    entry(base_image=None, default_max_tokens=8, backend=backend, triton=release)
    context = project.folder / "context"
    project.run("render", "--context", context)
    home = project.folder / "home"
    home.mkdir()
    home.chmod(0o777)
    script = (
        "python3 -m pip install -q --no-compile --require-hashes --no-deps"
        " --target /home/lib -r /context/src/trtbake/requirements.txt"
        " && python3 -c \"import sys; sys.path[:0] = ['/context/src', '/context/entrypoint', '/home/lib'];"
        ' from trtbake.cli import main; main()" -f /home/models.yaml run m --prompt Hello'
    )
    (home / "models.yaml").write_text(
        (project.folder / "models.yaml").read_text().replace("./tiny", "/context/images/m/model/tiny")
    )
    mounts = [f"--volume={context}:/context:ro", f"--volume={home}:/home", f"--volume={wheels()}:/wheels:ro"]
    variables = ["--env=TRTBAKE_CACHE=/home/avila", "--env=HF_TOKEN=unused"]
    variables += ["--env=PIP_NO_INDEX=1", "--env=PIP_FIND_LINKS=/wheels"]
    done = docker.run(
        "run",
        "--rm",
        "--gpus=all",
        "--network=none",
        "--user=4242:0",
        *mounts,
        *variables,
        standin(release),
        "bash",
        "-c",
        script,
    )
    assert "served as local processes" in done.stderr
    assert f"Running the {'warm-up' if backend == 'pytorch' else 'build'} step ..." in done.stderr
    assert len(done.stdout.splitlines()) >= 2  # The base's banner, and the answer.
