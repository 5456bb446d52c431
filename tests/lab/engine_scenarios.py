"""What an engine of SmolLM2 with adapters or lookahead must do, on the stand-in and on a GPU."""

import json

import requests

SECONDS = 300
LACKED = {
    "temperature": 0.7,
    "frequency_penalty": 0.5,
    "repetition_penalty": 1.2,
    "bad_words": ["sky"],
    "logprobs": True,
    "response_format": {"type": "json_object"},
}


def post(served, route, **body):
    return requests.post(f"{served.url(9000)}/v1/{route}", json=body, timeout=SECONDS)


def _responses(served, prompt, tokens, **more):
    """Each of those that `tensorrt_llm` streams. The gateway would join them."""
    body = {"input_ids": prompt, "input_lengths": len(prompt), "request_output_len": tokens, "streaming": True, **more}
    reply = requests.post(f"{served.url(8000)}/v2/models/tensorrt_llm/generate_stream", json=body, timeout=SECONDS)
    return [json.loads(line.removeprefix("data:")) for line in reply.text.splitlines() if line]


def prefixes_stay_with_their_adapter(served, names):
    def is_cached(name):
        usage = post(served, "completions", model=name, prompt=list(range(100, 240)), max_tokens=1).json()["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"] > 0

    assert [is_cached(name) for name in names] == [False] * len(names)
    assert all(map(is_cached, names))


def triton_takes_no_other_adapter(served):
    assert "LoRA task 7 not found" in _responses(served, [1, 2], 1, lora_task_id=7)[0]["error"]
    inputs = requests.get(f"{served.url(8000)}/v2/models/tensorrt_llm", timeout=SECONDS).json()["inputs"]
    assert [tensor["name"] for tensor in inputs if tensor["name"].startswith("lora_")] == ["lora_task_id"]


def lookahead_sends_several_tokens_a_step(served):
    """The model goes on with a prompt that repeats, so guesses from it are right."""
    counts = [response["sequence_length"] for response in _responses(served, [504, 2644, 2643, 335] * 8, 14)]
    assert sum(counts) == 14
    assert 1 < max(counts) <= 4


def lookahead_refuses_what_it_lacks(served, model):
    asked = {"model": model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4}
    for field, value in LACKED.items():
        reply = post(served, "chat/completions", **asked, **{field: value})
        assert (reply.status_code, "speculation: lookahead" in reply.text) == (400, True), reply.text
    biased = post(served, "chat/completions", **asked, logit_bias={"504": 100}, min_tokens=2, return_token_ids=True)
    assert biased.json()["choices"][0]["token_ids"] == [504] * 4
