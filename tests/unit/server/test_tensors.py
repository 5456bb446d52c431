import numpy
import pytest
from tritonclient import grpc as triton
from tritonclient.grpc import service_pb2
from tritonclient.utils import np_to_triton_dtype

from standin.templates import templates_of
from trtbake import assets
from trtbake_server.gateway.generation import Generation, Score, Step
from trtbake_server.gateway.tensors import Tensors
from unit.server.rig import inputs_of

ENGINE = {
    "pretrained_config": {"vocab_size": 12},
    "build_config": {"plugin_config": {"use_paged_context_fmha": True, "tokens_per_block": 32}},
}


def tensors_of(release, engine=ENGINE):
    cpu = assets.SERVER_PACKAGE / "cpu/templates/tensorrt_llm/config.pbtxt"
    template = cpu.read_text() if release == "cpu" else templates_of(release)["tensorrt_llm"]
    inputs = [{"name": name, "datatype": datatype} for name, datatype in inputs_of(template).items()]
    return Tensors(service_pb2.ModelMetadataResponse(inputs=inputs), 10, engine)


def sent(request):
    """The inputs, as NVIDIA's client reads tensors."""
    echo = service_pb2.ModelInferResponse(raw_output_contents=request.raw_input_contents)
    for tensor in request.inputs:
        echo.outputs.add(name=tensor.name, datatype=tensor.datatype, shape=tensor.shape)
    return {tensor.name: triton.InferResult(echo).as_numpy(tensor.name)[0].tolist() for tensor in request.inputs}


def reply(tokens, final=False, **others):
    message = service_pb2.ModelStreamInferResponse()
    for name, values in {"sequence_length": [len(tokens)], "output_ids": [*tokens, -1], **others}.items():
        array = numpy.array(values, numpy.float32 if name.endswith("log_probs") else numpy.int32)
        message.infer_response.outputs.add(name=name, datatype=np_to_triton_dtype(array.dtype), shape=array.shape)
        message.infer_response.raw_output_contents.append(array.tobytes())
    message.infer_response.parameters["triton_final_response"].bool_param = final
    return message


def test_a_generation_becomes_the_releases_own_tensors():
    settings = {"end_id": 2, "min_tokens": 3, "seed": 2**64 - 1}
    asked = Generation([5, 6], 9, [7, 8], settings, bad_words=[[1, 2], [], [3]], bias={4: -100}, alternatives=0)
    request = tensors_of("25.01").request(asked)
    assert sent(request) == {
        "input_ids": [5, 6],
        "input_lengths": [2],
        "request_output_len": [9],
        "end_id": [2],
        "min_length": [3],
        "random_seed": [2**64 - 1],
        "return_log_probs": [True],
        "return_kv_cache_reuse_stats": [True],
        "stop_words_list": [[7, 8], [1, 2]],
        "bad_words_list": [[1, 2, 3], [2, 3, -1]],
        # As long as the engine's vocabulary, not the tokenizer's.
        "embedding_bias": [0, 0, 0, 0, -100, 0, 0, 0, 0, 0, 0, 0],
    }
    wanted = ["output_ids", "sequence_length", "kv_cache_reused_blocks", "output_log_probs"]
    assert [output.name for output in request.outputs] == wanted
    later = sent(tensors_of("26.07").request(Generation([5], 1, settings={"guided_decoding_guide": "é"})))
    assert (later["return_perf_metrics"], later["guided_decoding_guide"]) == ([True], ["é".encode()])


def test_min_tokens_is_left_out_when_nothing_ends_the_answer():
    asked = Generation([5], 9, settings={"end_id": -1, "min_tokens": 9})
    assert "min_tokens" not in sent(tensors_of("25.08").request(asked))


def test_the_prompts_share_of_the_penalties_is_given_back():
    settings = {"presence_penalty": 0.25, "frequency_penalty": 1, "temperature": 0.5}
    inputs = sent(tensors_of("25.08").request(Generation([1, 2, 2], 9, settings=settings, bias={1: 3, 3: -1})))
    assert inputs["embedding_bias"][:5] == [0, 3 + 1.25 * 0.5, 2.25 * 0.5, -1, 0]
    huge = sent(tensors_of("25.08").request(Generation([1] * 99_000, 9, settings={"frequency_penalty": 2})))
    assert numpy.isfinite(numpy.float16(huge["embedding_bias"][1]))


def test_responses_gather_into_one_step():
    reader = tensors_of("25.08").reader(Generation([1] * 100, 9, alternatives=0))
    reader.add(reply([5], output_log_probs=[-1], kv_cache_reused_blocks=[2]))
    reader.add(reply([6, 7], output_log_probs=[-1, -2, -3], kv_cache_reused_blocks=[2]))
    assert reader.take() == Step([5, 6, 7], [Score(-1), Score(-2), Score(-3)], cached_tokens=64)
    assert (reader.take(), reader.final) == (None, False)
    reader.add(reply([8], output_log_probs=[-1, -2, -3, -4]))
    reader.add(reply([], final=True, output_log_probs=[-1, -2, -3, -4]))
    assert (reader.take(), reader.final, reader.failure) == (Step([8], [Score(-4)]), True, "")


@pytest.mark.parametrize(("engine", "cached"), [(ENGINE, 39), ({}, None)])
def test_cached_tokens_never_exceed_the_prompt(engine, cached):
    reader = tensors_of("25.08", engine).reader(Generation([1] * 40, 9))
    reader.add(reply([], final=True, kv_cache_reused_blocks=[2]))
    assert reader.take().cached_tokens == cached


def test_tokens_before_an_error_are_kept():
    reader = tensors_of("25.08").reader(Generation([1], 9))
    reader.add(reply([5]))
    reader.add(service_pb2.ModelStreamInferResponse(error_message="out of memory"))
    assert (reader.take().tokens, reader.final, reader.failure) == ([5], True, "out of memory")
