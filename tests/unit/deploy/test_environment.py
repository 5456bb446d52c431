import json
from dataclasses import replace

import pytest

from trtbake.deploy.names import CLUSTERS, Destination, Mode
from trtbake.errors import Refused
from trtbake.image.description import ENV_LABEL
from unit.deploy.records import documents, environment_of, pod_of, record, size_of, text_for, words_given

AWKWARD = '$HOME ${HOME} $(HOME) $(FIRST) $$ `id` %n %% "it\'s" \\ a=b #c é\n---\n\tno\u2028$'


def container_of(text):
    made = documents(text)[0]
    return (made["spec"].get("predictor") or pod_of(made))["containers"][0]


def docker_flags(target, text):
    if target == "docker":
        return words_given("docker", text, "sh")
    settings = documents(text)[0]["write_files"][0]["content"]
    return words_given("docker", f'{settings}\ndocker "${{run_flags[@]}}"')


def received(target, text):
    """The variables that the container gets, once the platform has read them."""
    if target in CLUSTERS:
        return environment_of(container_of(text))
    if target == "compose":
        (service,) = documents(text)[0]["services"].values()
        assert not any("$" in value.replace("$$", "") for value in service["environment"].values())
        return {name: value.replace("$$", "$") for name, value in service["environment"].items()}
    flags = (flag.removeprefix("--env=") for flag in docker_flags(target, text) if flag.startswith("--env="))
    return dict(flag.split("=", 1) for flag in flags)


@pytest.mark.parametrize("target", Destination)
def test_values_reach_the_container_as_they_were_typed(target):
    wanted = {"FIRST": "1", "NOTE": AWKWARD, "EMPTY": "", "NO": "no", "LINES": " a\n\n", "TIME": "22:22"}
    text = text_for(target, env=("NO=replaced", *(f"{name}={value}" for name, value in wanted.items())))
    assert wanted.items() <= received(target, text).items()


def test_systemd_is_given_no_value_to_expand():
    plain, more = (documents(text_for("cloud-init", env=env))[0] for env in ((), (f"NOTE={AWKWARD}",)))
    assert plain["write_files"][1:] == more["write_files"][1:] and plain["runcmd"] == more["runcmd"]


@pytest.mark.parametrize("target", Destination)
@pytest.mark.parametrize(
    "text",
    ["HF_TOKEN=sesame", "PROXY=https://me:sesame@proxy", "OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer sesame"],
)
def test_a_secret_is_refused_unseen_with_the_way_that_the_platform_has(target, text):
    with pytest.raises(Refused, match="--env-secret SECRET" if target in CLUSTERS else "--env-file PATH") as refusal:
        text_for(target, env=(text, f"{text.partition('=')[0]}="))
    assert "sesame" not in str(refusal.value)


def test_those_ways_name_the_secret_and_never_read_it():
    for target in CLUSTERS:
        assert container_of(text_for(target, env_secret="hub"))["envFrom"] == [{"secretRef": {"name": "hub"}}]
    for target in ("docker", "cloud-init"):
        assert "--env-file=/no such $file" in docker_flags(target, text_for(target, env_file="/no such $file"))
    assert "/no such $$file" in text_for("compose", env_file="/no such $file")


@pytest.mark.parametrize(
    ("target", "text", "message"),
    [
        ("docker", "sesame", "number 1 has no `=`"),
        ("docker", "=sesame", "not a variable's name"),
        ("compose", "A B=1", "not a variable's name"),
        ("docker", "TRTBAKE_API_KEY=sesame", "Use --api-key-file PATH"),
        ("kserve", "TRTBAKE_API_KEY_FILE=/key", "Use --api-key-secret SECRET"),
        ("compose", "TRTBAKE_DRAIN_SECONDS=300", "Use --drain-seconds"),
        *(("docker", f"TRTBAKE_{port}_PORT=80", "--port-offset") for port in ("HTTP", "GRPC", "METRICS", "OPENAI")),
        ("kubernetes", "TRTBAKE_HOST=127.0.0.1", "ports are fixed"),
        ("kubernetes", "TRTBAKE_JOIN_DIR=/dev/shm", "gets a volume"),
        ("kubernetes", "NVIDIA_VISIBLE_DEVICES=all", "CUDA_VISIBLE_DEVICES"),
        ("kserve", "PROTOCOL=v1", "KServe or Knative owns it"),
        ("docker", "TRTBAKE_LOG_FORMAT=xml", "one of text, json"),
        ("docker", "TRTBAKE_WORKERS=many", "a whole number"),
        ("kubernetes", "TRTBAKE_LOAD_TIMEOUT_SECONDS=9999999999", "at most 86400"),
        ("cloud-init", f"NOTE={'a' * 5000}", "--env-file"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals(target, text, message):
    with pytest.raises(Refused, match=message) as refusal:
        text_for(target, env=(text,))
    assert "sesame" not in str(refusal.value)


def test_the_deadlines_follow_a_chosen_time_for_loading():
    env = ("TRTBAKE_LOAD_TIMEOUT_SECONDS=7200",)
    container = container_of(text := text_for("kubernetes", env=env))
    probe = container["startupProbe"]["periodSeconds"] * container["startupProbe"]["failureThreshold"]
    assert environment_of(container)["TRTBAKE_LOAD_TIMEOUT_SECONDS"] == "7200"
    assert 7200 < probe < documents(text)[0]["spec"]["progressDeadlineSeconds"]
    assert "--health-start-period=7260s" in text_for("docker", env=env)


def built_with(**variables):
    return replace(record(), labels={ENV_LABEL: json.dumps(variables)})


@pytest.mark.parametrize("target", Destination)
def test_the_entrys_own_variables_count_as_the_options_do_and_yield_to_them(target):
    def body(image, **choices):
        return text_for(target, image, **choices).partition(f"--to {target}")[2].partition("\n")[2]

    image = built_with(TRTBAKE_DRAIN_SECONDS="120", TRTBAKE_LOAD_TIMEOUT_SECONDS="7200")
    assert body(image) == body(record(), drain_seconds=120, env=("TRTBAKE_LOAD_TIMEOUT_SECONDS=7200",))
    assert body(image, drain_seconds=30, env=("TRTBAKE_LOAD_TIMEOUT_SECONDS=620",)) == body(record()) != body(image)


def test_knative_is_not_given_a_drain_that_it_would_cut_short():
    image = built_with(TRTBAKE_DRAIN_SECONDS="900")
    with pytest.raises(Refused, match="Add --drain-seconds 580"):
        text_for("kserve", image, mode=Mode.KNATIVE)
    assert received("kserve", text_for("kserve", image, mode=Mode.KNATIVE, drain_seconds=580))["TRTBAKE_DRAIN_SECONDS"]


def test_more_workers_get_more_memory():
    def requested(workers):
        resources = container_of(text_for("kubernetes", env=(f"TRTBAKE_WORKERS={workers}",)))["resources"]
        return size_of(resources["requests"]["memory"])

    assert requested("") == requested(2) == requested(16) - (10 << 30)


def test_a_misspelt_setting_gets_a_warning(capsys):
    text_for("docker", env=("TRTBAKE_LOG_FORMAT=json", "OTHER=1"))
    assert "warning" not in capsys.readouterr().err
    text_for("docker", env=("TRTBAKE_LOG_FROMAT=json",))
    assert "reads no TRTBAKE_LOG_FROMAT. Did you mean TRTBAKE_LOG_FORMAT?" in capsys.readouterr().err
