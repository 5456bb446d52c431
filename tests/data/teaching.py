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


def teach(model, tokenizer, answer, rate):
    prompt, wanted = prompt_tokens(tokenizer), torch.tensor([*tokenizer.encode(answer), tokenizer.eos_token_id])
    text = torch.tensor([prompt + wanted[:-1].tolist()])
    optimizer = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], rate)
    for _ in range(MOST_STEPS):
        logits = model(text, logits_to_keep=len(wanted)).logits[0]
        others = logits.scatter(1, wanted[:, None], -torch.inf).logsumexp(1)
        margins = logits.gather(1, wanted[:, None])[:, 0] - others
        if margins.min() > WIDE_MARGIN:
            return
        optimizer.zero_grad()
        (WIDE_MARGIN + 1 - margins).relu().mean().backward()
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
