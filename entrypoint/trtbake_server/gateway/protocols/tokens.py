"""/tokenize and /detokenize, as vLLM has them."""

from typing import Any

from pydantic import Field

from trtbake_server.gateway.errors import invalid
from trtbake_server.gateway.preparing import RequestPreparer
from trtbake_server.gateway.protocols.chat import ChatMessages, ChatPrompt
from trtbake_server.gateway.schema import Body, Items
from trtbake_server.gateway.vocabulary import too_long


class TokenizeRequest(ChatPrompt):
    messages: ChatMessages = Field([])
    prompt: str | None = None
    return_token_strs: bool = False


class DetokenizeRequest(Body):
    tokens: Items[int]


def tokenize(preparer: RequestPreparer, body: bytes) -> dict[str, Any]:
    request = preparer.parse(TokenizeRequest, body)
    if (request.prompt is None) == (not request.messages):
        raise invalid("prompt", "give either this or `messages`.")
    if request.prompt is None:
        tokens = preparer.tokens_of(request.as_conversation(None), "messages", adds_bos=request.add_special_tokens)
    else:
        # As on the routes that generate, the default differs between a text and messages.
        adds_bos = request.add_special_tokens or "add_special_tokens" not in request.model_fields_set
        tokens = preparer.tokens_of(request.prompt, "prompt", adds_bos=adds_bos)
    names = list(map(preparer.vocabulary.tokenizer.id_to_token, tokens)) if request.return_token_strs else None
    return {"count": len(tokens), "max_model_len": preparer.manifest.max_seq_len, "tokens": tokens, "token_strs": names}


def detokenize(preparer: RequestPreparer, body: bytes) -> dict[str, Any]:
    tokens, vocabulary = preparer.parse(DetokenizeRequest, body).tokens, preparer.vocabulary
    if len(tokens) > preparer.counting_limit:
        raise too_long(len(tokens), preparer.counting_limit, "tokens")
    return {"prompt": vocabulary.tokenizer.decode(vocabulary.known(tokens, "tokens"), skip_special_tokens=False)}
