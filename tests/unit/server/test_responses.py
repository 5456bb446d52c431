from hypothesis import given
from hypothesis import strategies as st
from tritonclient.grpc import service_pb2

from trtbake_server.gateway import responses
from trtbake_server.gateway.rpc import with_length
from unit.server.rig import response

# Small ones have the bytes of a length or of protobuf's own framing.
TOKENS = st.integers(0, 4) | st.integers(0, 2**31 - 1) | st.just(int.from_bytes(b"\x32\x04\x01\0", "little"))


def message(tokens, final=False, *, ids_first=False):
    reply = response(tokens, final)
    if ids_first:
        reply.infer_response.outputs.reverse()
        reply.infer_response.raw_output_contents.reverse()
    return reply.SerializeToString()


@given(st.lists(st.tuples(st.lists(TOKENS, max_size=2), st.booleans())), TOKENS)
def test_known_layouts_give_what_was_sent(steps, last):
    reader = responses.ResponseReader()
    for tokens, ids_first in steps:
        assert reader.read([message(tokens, ids_first=ids_first)]) == (tokens, False, "")
    assert reader.read([message([last], final=True)]) == ([last], True, "")


def test_a_known_layout_is_not_parsed_again(monkeypatch):
    (reader := responses.ResponseReader()).read([message([500])])
    monkeypatch.delattr(responses, "parse")
    assert reader.read([message([1]), message([70_000])]) == ([1, 70_000], False, "")


def test_tokens_before_an_error_are_kept():
    error = service_pb2.ModelStreamInferResponse(error_message="out of memory").SerializeToString()
    assert responses.ResponseReader().read([message([5]), message([6]), error]) == ([5, 6], False, "out of memory")


@given(TOKENS)
def test_only_one_whole_response_of_a_known_layout_is_a_lone_token(token):
    reader, one = responses.ResponseReader(), with_length(message([token]))
    assert reader.lone_token(one) is None
    reader.read([message([500])])
    assert reader.lone_token(one) == token
    others = [b"", one[:-1], one + one, with_length(message([token], final=True)), with_length(message([token, 1]))]
    assert [reader.lone_token(other) for other in others] == [None] * 5
