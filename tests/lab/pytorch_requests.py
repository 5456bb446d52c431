"""What SmolLM2 must do under speculation on the PyTorch backend, be that the stand-in's or the real one."""

import requests

from lab.adapters import recorded

BASE = recorded("base")


def chat(url, model, **fields):
    body = {"model": model, "messages": [{"role": "user", "content": BASE.prompt}], "temperature": 0, "max_tokens": 24}
    return requests.post(f"{url}/v1/chat/completions", json=body | fields, timeout=300)


def speculation_keeps_the_answer_and_refuses_what_it_lacks(url, model):
    """For the methods that sample."""

    def choice(**fields):
        reply = chat(url, model, **fields)
        assert reply.ok, reply.text
        return reply.json()["choices"][0]

    assert choice(return_token_ids=True)["token_ids"] == BASE.tokens
    assert choice(stop=[" I"])["message"]["content"] == BASE.text.partition(" I")[0]
    assert choice(temperature=0.7, max_tokens=4)["finish_reason"] in ("stop", "length")
    for field, value in {"presence_penalty": 0.5, "seed": 1, "logit_bias": {"17": -5}, "logprobs": True}.items():
        reply = chat(url, model, temperature=0.7, **{field: value})
        assert reply.status_code == 400 and field in reply.text, reply.text
