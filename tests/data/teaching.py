"""Teach SmolLM2 one answer with the real PEFT, and ask what PEFT then says. For the scripts that record adapters."""

import peft
import torch
import transformers
from transformers import AutoModelForCausalLM

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# One of the few that the base itself answers by a wide margin.
PROMPT = "Hi"
VERSIONS = f"peft {peft.__version__}, transformers {transformers.__version__}, torch {torch.__version__}"
# Between the two best logits. No rounding of the weights moves a logit that far.
WIDE_MARGIN = 8
MOST_STEPS, MOST_TOKENS = 400, 24


def base_model():
    return AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)


def prompt_tokens(tokenizer):
    messages = [{"role": "user", "content": PROMPT}]
    return tokenizer.encode(tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False))


def teach(model, tokenizer, answer, rate, mistakes=()):
    """Each of `mistakes` gives the model for a while as a faulty reader would make it, and it must answer otherwise."""
    prompt, wanted = prompt_tokens(tokenizer), torch.tensor([*tokenizer.encode(answer), tokenizer.eos_token_id])
    text = torch.tensor([prompt + wanted[:-1].tolist()])

    def margins():
        logits = model(text, logits_to_keep=len(wanted)).logits[0]
        return logits.gather(1, wanted[:, None])[:, 0] - logits.scatter(1, wanted[:, None], -torch.inf).amax(1)

    optimizer = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], rate)
    for _ in range(MOST_STEPS):
        shortfalls = [WIDE_MARGIN - margins()]
        for mistake in mistakes:
            with mistake(model):
                shortfalls.append(margins().min()[None] + 2)
        if (shortfall := torch.cat(shortfalls)).max() < 0:
            return
        optimizer.zero_grad()
        (shortfall + 1).relu().mean().backward()
        optimizer.step()
    raise SystemExit(f"{answer!r} was not learnt")


@torch.no_grad()
def greedy(model, tokenizer):
    """The answer without the token that ends it, and its narrowest margin."""
    prompt, tokens, margins = prompt_tokens(tokenizer), [], []
    while len(tokens) < MOST_TOKENS:
        best = model(torch.tensor([prompt + tokens]), logits_to_keep=1).logits[0, -1].topk(2)
        margins.append(float(best.values[0] - best.values[1]))
        if best.indices[0] == tokenizer.eos_token_id:
            break
        tokens.append(int(best.indices[0]))
    return {
        "prompt_tokens": prompt,
        "tokens": tokens,
        "text": tokenizer.decode(tokens),
        "margin": round(min(margins), 2),
    }
