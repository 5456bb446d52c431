import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.planning import plan_of
from lab.tiny_model import CONFIG
from standin.templates import templates_of
from trtbake.errors import ProblemsFound
from trtbake.toolchains import templates


def planned(**settings):
    return plan_of({"config.json": CONFIG}, **settings).accepted.triton_parameters


def parameter(config, name):
    return config.parameters[name].string_value


@pytest.mark.parametrize("release", ["25.01", "25.08", "26.07"])
@pytest.mark.parametrize("streaming", [True, False])
def test_each_releases_templates_are_filled_and_parse(release, streaming):
    filled = templates.fill_all(templates_of(release), planned(max_batch_size=48, streaming=streaming))
    configs = {model: templates.parse(text) for model, text in filled.items()}
    assert [config.max_batch_size for config in configs.values()] == [48] * 5
    llm, preprocessing = configs["tensorrt_llm"], configs["preprocessing"]
    assert (
        llm.model_transaction_policy.decoupled
        == configs["tensorrt_llm_bls"].model_transaction_policy.decoupled
        == streaming
    )
    assert (llm.backend, parameter(llm, "exclude_input_in_output")) == ("tensorrtllm", "true")
    assert parameter(preprocessing, "add_special_tokens") == "true"
    # Absolute, or transformers would take it for a Hub id; outside the repository, or Triton would load it.
    assert parameter(preprocessing, "tokenizer_dir") == "/opt/trtbake/tokenizer"
    # The backend reads some of these blocks unconditionally.
    assert parameter(llm, "max_tokens_in_paged_kv_cache") == "${max_tokens_in_paged_kv_cache}"


@pytest.mark.parametrize(
    ("key", "files"),
    [
        ("prompt_embedding_table_data_type", {"tensorrt_llm", "tensorrt_llm_bls"}),
        ("tokenizer_dir", {"preprocessing", "postprocessing", "tensorrt_llm"}),
        ("triton_backend", {"tensorrt_llm"}),
    ],
)
def test_a_required_placeholder_that_is_left_over_names_file_and_key(key, files):
    values = {name: value for name, value in planned().items() if name != key}
    with pytest.raises(ProblemsFound) as raised:
        templates.fill_all(templates_of("26.07"), values)
    assert {(p.location, p.field) for p in raised.value.problems} == {(f"{model}/config.pbtxt", key) for model in files}


@given(st.text(alphabet=st.sampled_from('a7,:"\\\n\r\t#${}é ')))
def test_a_quoted_value_never_becomes_syntax(value):
    template = 'name: "m" # ${unused}\nparameters { key: "k" value { string_value: "#${v}" } }'
    config = templates.parse(templates.fill_all({"m": template}, {"v": value, "a": "other"})["m"])
    assert (list(config.parameters), parameter(config, "k")) == (["k"], f"#{value}")


@pytest.mark.parametrize(("value", "reason"), [('1 name: "x"', "can't stand here"), ("many", "could not read")])
def test_an_unquoted_value_must_be_one_word_of_the_right_type(value, reason):
    with pytest.raises(ProblemsFound, match=reason):
        templates.fill_all({"m": "max_batch_size: ${size}"}, {"size": value})


def test_a_misspelt_parameter_is_refused_instead_of_swallowed():
    asked = {"cuda_graphs_mode": "true"}
    with pytest.raises(ProblemsFound, match="Did you mean `cuda_graph_mode`"):
        templates.fill_all(templates_of("25.08"), planned(triton_parameters=asked), asked)
