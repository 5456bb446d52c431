"""The PyTorch toolchain, on the stand-in's double of `LLM`. No TensorRT-LLM is involved."""

import json
from pathlib import Path

import openai
import pytest

from integration.server.probing import HARDENED, client_of, exit_code
from integration.shipping.models import ANSWER, CHECKS, parrot
from lab import images, scenarios
from lab.containers import started
from lab.project import DIRECTLY, SMOLLM2
from lab.tiny_model import tiny_model
from lab.warm_cache import borrow
from standin import gpu
from standin.llmapi import FAULT_SEEDS
from standin.root import SITE
from trtbake_server.failure import Exit

QUESTION = "What is the capital of Denmark?"
COMPILING = "stand-in: compiling"
LAYER_LIMIT = 4_000_000
MXFP4 = {"quantization_config": {"quant_method": "mxfp4"}}


def record_of(project, image):
    return json.loads(project.run("inspect", "--json", image).stdout)["images"][0]


def assert_names_copenhagen_in_isolation(project, docker, image):
    found = record_of(project, image)
    assert {check["status"] for check in found["verify"]["checks"]} == {"passed"}
    assert (found["manifest"]["warm_up"], found["join_bytes"]) == ("done", 0)
    with started(docker, image, gpus=True, wait=False, network_mode="none", **HARDENED) as served:
        assert "Copenhagen" in scenarios.chat_from_inside(served, found["manifest"]["name"], QUESTION)
        # Some kernels are needed only by a long prompt.
        scenarios.generate_from_inside(served, "word " * 300, max_tokens=1)
        assert COMPILING not in served.logs() and "stand-in: autotuner cache" in served.logs()
    assert "openai" in {part["name"] for part in found["sbom"]["components"]}
    return found["manifest"]


def ask(client):
    answer = client.chat.completions.create(model="m", messages=[{"role": "user", "content": "?"}], temperature=0)
    return answer.choices[0].message.content


@pytest.fixture
def entry(project, standin):
    """Writes a catalogue with a tiny model that says ANSWER."""

    def write(config=None, top=None, **settings):
        parrot(project.folder / "tiny", **(config or {}))
        model = {"source": "./tiny", "backend": "pytorch", "gpu": "h100", "base_image": standin("26.07")}
        return project.write({"m": {**model, "checks": CHECKS, **settings}}, **(top or {}))

    return write


def test_smollm2_in_16_bits_names_copenhagen_with_no_network_and_no_compiler(project, docker, pytorch_image):
    manifest = assert_names_copenhagen_in_isolation(project, docker, pytorch_image())
    assert (manifest["toolchain"], manifest["release"], manifest["quantization"]) == ("pytorch", "26.07", None)
    assert "TRTBAKE_LOAD_TIMEOUT_SECONDS=1506" in project.run("deploy", pytorch_image(), "--to", "docker").stdout


@pytest.mark.slow
def test_smollm2_quantized_by_the_real_modelopt_does_so_too(project, docker, standin, pushed_standin, registry):
    rows = [f"{city} is a large city in the north of Europe, and many people live there." for city in ("Oslo", "Riga")]
    (project.folder / "samples.txt").write_text("\n".join([*rows, "Water boils at 100 degrees."]))
    model = {"source": SMOLLM2, "backend": "pytorch", "gpu": "h100", "quantization": "fp8", "kv_cache_dtype": "fp8"}
    model |= {"calibration": {"source": "./samples.txt", "samples": 3}, "max_batch_size": 4, "max_seq_len": 512}
    # PyTorch would only make the push slow.
    model |= {"base_image": standin("26.07", with_torch=True), "runtime_base_image": pushed_standin("26.07")}
    project.write({"m": model}, registry=f"{registry}/pytorch-fp8")
    built = project.run("build", "m", "--push")
    assert "Calibrated on 3 of 3 rows" in built.stderr
    docker("pull", image := built.stdout.strip())
    manifest = assert_names_copenhagen_in_isolation(project, docker, image)
    assert (manifest["quantization"], manifest["kv_cache_dtype"]) == ("fp8", "fp8")
    script = "cd /opt/trtbake/engine && stat -c %s *.safetensors && cat hf_quant_config.json"
    size, _, settings = docker("run", "--rm", image, "sh", "-c", script).partition("\n")
    assert json.loads(settings)["quantization"]["quant_algo"] == "FP8"
    assert project.plan("m")[0]["checkpoint_bytes"] == pytest.approx(int(size), rel=0.02)


@pytest.mark.slow
def test_without_a_gpu_the_shards_are_baked_as_layers_and_nothing_is_joined(
    project, docker, entry, pushed_standin, registry, shared_cache, tmp_path
):
    top = {"registry": f"{registry}/pytorch-cold"}
    entry({"num_hidden_layers": 12}, top, base_image=pushed_standin("26.07"), max_layer_size=LAYER_LIMIT)
    docker.attach_gpus()
    assert "`build --no-warm-up`" in project.run("build", "m", expect=2).stderr
    cold = ("m", "--no-verify", "--no-warm-up")
    found = record_of(project, image := project.build(*cold, "--push"))
    assert (found["manifest"]["warm_up"], found["join_bytes"]) == ("skipped", 0)
    assert "skipped, so each start compiles kernels" in project.run("inspect", image).stdout

    # Another cache gets the checkpoint back from those shards, and makes the same layers of it.
    elsewhere = ("--oci", tmp_path / "oci", "--engine-from", image)
    again = project.run("build", *cold, *elsewhere, **borrow(shared_cache, tmp_path / "other-cache"))
    assert "Running the copy step" not in again.stderr
    assert record_of(project, again.stdout.strip())["layers"] == found["layers"]

    docker.attach_gpus(gpu.H100)
    docker("pull", image)
    shards = docker("run", "--rm", image, "sh", "-c", "stat -c %s /opt/trtbake/engine/*.safetensors").split()
    assert len(shards) == 4 and max(map(int, shards)) < LAYER_LIMIT
    with started(docker, image, gpus=True, **HARDENED) as served, client_of(served) as client:
        assert ask(client) == ANSWER
        assert COMPILING in served.logs() and "has no kernels for this GPU" in served.logs()


@pytest.mark.slow
def test_the_dockerfile_of_a_cold_image_builds_without_a_gpu(project, docker, entry):
    entry(warm_up=False)
    project.run("render", "--context", context := project.folder / "context")
    assert "--device" not in (context / "images/m/Dockerfile").read_text()
    image = project.build("m", "--executor=buildkit")
    with started(docker, image, gpus=True) as served, client_of(served) as client:
        assert ask(client) == ANSWER


@pytest.mark.slow
def test_kernels_that_cannot_be_kept_cost_a_warning_and_not_the_image(project, docker, entry):
    entry({"standin_faults": {"kernels": "unusable"}}, tensor_parallel=2, streaming=False)
    refused = project.run("build", "m", expect=2).stderr
    assert "the warm-up loads the model on 2 x h100-sxm-80gb, and this host has 1" in refused
    docker.attach_gpus(gpu.H100, gpu.H100)
    built = project.run("build", "m", DIRECTLY)
    assert "warning: the warm-up's kernels can't be kept" in built.stderr
    image = built.stdout.strip()
    assert images.manifest_of(docker, image)["warm_up"] == "not kept"
    with started(docker, image, gpus=True, shm_size="1g") as served, client_of(served) as client:
        assert ask(client) == scenarios.generate(served, "?") == ANSWER


@pytest.mark.slow
def test_a_model_that_does_not_load_fails_the_build_and_keeps_its_checkpoint(project, entry):
    entry({"standin_faults": {"load": "CUDA out of memory"}})
    first, second = (project.run("build", "m", expect=1).stderr for _ in range(2))
    assert "the warm-up step ran out of GPU memory" in first
    assert "Reusing the finished copy step" in second


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("llmapi/arguments.py", "sampler_type", "sampler", "`LLM` in the base image has no argument sampler_type"),
        ("llmapi/arguments.py", "is_public_pool", "is_shared", "Config` in the base image has no argument is_public"),
        ("_torch/models/__init__.py", "Llama", "Alpaca", "has no model for LlamaForCausalLM"),
        ("_torch/pyexecutor/py_executor.py", "PartReasoningText", "Newer", "PyTorch backend can't be imported"),
    ],
    ids=["argument", "config", "architecture", "executor"],
)
def test_the_probe_refuses_a_base_before_the_download(project, docker, standin, hub, file, old, new, message):
    hub.publish("org/tiny", tiny_model(project.folder / "tiny"))
    path = f"pathlib.Path('/{SITE}/tensorrt_llm/{file}')"
    changed = f'''python3 -c "import pathlib; {path}.write_text({path}.read_text().replace('{old}', '{new}'))"'''
    base = images.derived(docker, standin("26.07"), "localhost/standin-other-llm", changed)
    model = {"source": "org/tiny", "backend": "pytorch", "gpu": "h100", "speculation": "ngram"}
    project.write({"m": {**model, "base_image": base}})
    assert message in project.run("build", "m", expect=2).stderr
    downloaded = {path.name for path in Path(project.environment["HF_HUB_CACHE"]).glob("*/snapshots/*/*")}
    assert "config.json" in downloaded and "model.safetensors" not in downloaded


@pytest.mark.slow
def test_gpt_oss_gets_its_backend_by_itself_and_starts_on_every_gpu_that_has_its_kernels(
    project, docker, entry, pushed_standin, registry, shared_cache, tmp_path
):
    top = {"registry": f"{registry}/pytorch-oss"}
    entry({"architecture": "GptOssForCausalLM", **MXFP4}, top, backend=None, base_image=pushed_standin("26.07"))
    pushed = project.build("m", "--push", "--no-verify")
    assert project.lock["models"]["m"]["backend"] == "pytorch"

    # Its kernels come back with its checkpoint, also on a host with no GPU.
    docker.attach_gpus()
    image = project.build("m", DIRECTLY, "--engine-from", pushed, **borrow(shared_cache, tmp_path / "other-cache"))
    docker.attach_gpus(gpu.H100)
    with started(docker, image, gpus=True) as served:
        assert COMPILING not in served.logs()
    # The double refuses the experts' kernels of one generation on another.
    docker.attach_gpus(gpu.A100, gpu.B200)
    with started(docker, image, gpus=True) as served:
        assert scenarios.generate(served, "?", max_tokens=2)
        assert "has no kernels for this GPU" in served.logs()
    docker.attach_gpus(gpu.A100)
    with started(docker, image, gpus=True, wait=False) as served:
        assert exit_code(served) == Exit.CAPABILITY
        assert "runs on sm_90, sm_100, sm_103, sm_120" in served.logs()


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["worker", "killed", "forward"])
def test_a_failure_in_the_background_ends_the_server(docker, pytorch_image, fault):
    with started(docker, pytorch_image(), gpus=True) as served, client_of(served) as client:
        asked = {"prompt": "Once", "max_tokens": 50, "seed": FAULT_SEEDS[fault], "ignore_eos": True}
        with pytest.raises(openai.APIError):
            client.post("/completions", body={"model": "smollm2", **asked}, cast_to=object)
        assert exit_code(served, 120) == Exit.PROCESS_DIED
        assert ("TensorRT-LLM has failed" in served.logs()) == (fault != "killed")
