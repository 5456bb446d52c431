"""A tiny model whose weights make it say set answers, so that a real engine can play a model that calls tools."""

from itertools import pairwise

from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from lab.tiny_model import tiny_model

# After any other token it would end. Where a guide forbids that, these close the JSON soon.
LIKINGS = {"</s>": 10, '"': 8, "}": 6, "]": 6, **dict.fromkeys("{[:,", 4)}


def scripted_model(folder, template, answers):
    """`answers` has the pieces to say after each cue that may end a prompt. Cues and pieces become tokens."""
    texts = [text for cue, pieces in answers.items() for text in (cue, *pieces)]
    tiny_model(folder, vocab_size=320, max_position_embeddings=4096, num_hidden_layers=1)
    (folder / "chat_template.jinja").write_text(template)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert tokenizer.add_tokens(texts) == len(texts)
    tokenizer.save(str(folder / "tokenizer.json"))
    tensors = load_file(folder / "model.safetensors")
    embedding, head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
    # One dimension of the embedding says which token this is, so strongly that the layer's noise can't hide it.
    embedding[:, 0] = 1000
    for text, liking in LIKINGS.items():
        head[tokenizer.token_to_id(text), 0] = liking
    pairs = [pair for cue, pieces in answers.items() for pair in pairwise([cue, *pieces])]
    for dimension, (before, after) in enumerate(pairs, 1):
        embedding[tokenizer.token_to_id(before), [0, dimension]] = 0, 1000
        head[tokenizer.token_to_id(after), dimension] = 10
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "model.safetensors").chmod(0o644)
    return folder
