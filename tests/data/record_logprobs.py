"""Record the log probabilities of transformers, as the reference for the tests. Run it where PyTorch is installed:

python tests/data/record_logprobs.py
"""

import json
from pathlib import Path

import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS, ALTERNATIVES = 6, 3
TEXT = "Question: Which gas do plants take in from the air? 🌱\nAnswer: carbon dioxide"
MESSAGES = [{"role": "user", "content": "Name a colour."}]


def scored(model, prompt):
    """The prompt and its greedy answer, with a row for each token but the first."""
    ids = list(prompt)
    for _ in range(NEW_TOKENS):
        ids.append(int(model(torch.tensor([ids])).logits[0, -1].argmax()))
    rows = model(torch.tensor([ids[:-1]])).logits[0].log_softmax(-1)
    best = rows.topk(ALTERNATIVES)
    return {
        "prompt": prompt,
        "answer": ids[len(prompt) :],
        "logprobs": [round(float(row[token]), 5) for row, token in zip(rows, ids[1:], strict=True)],
        "top_ids": best.indices.tolist(),
        "top_logprobs": [[round(value, 5) for value in row] for row in best.values.tolist()],
    }


with torch.no_grad():
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    chat = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, tokenize=False)
    recorded = {
        "recorded_with": f"transformers {transformers.__version__}, torch {torch.__version__}, float32 on the CPU",
        "text": {"text": TEXT, **scored(model, tokenizer.encode(TEXT))},
        "chat": {"messages": MESSAGES, **scored(model, tokenizer.encode(chat))},
    }
lines = ",\n".join(f'  "{section}": {json.dumps(content)}' for section, content in recorded.items())
Path(__file__).with_name("logprobs.json").write_text(f"{{\n{lines}\n}}\n")
