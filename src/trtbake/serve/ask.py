"""Put one question to a running server."""

from dataclasses import replace

from trtbake.errors import Refused, TrtbakeError
from trtbake.progress import say
from trtbake.serve.client import BadAnswer, Client, NoChatTemplate, Rejected


def ask(client: Client, prompt: str, max_tokens: int | None = None) -> str:
    """The greedy answer, with the model's chat template applied if it has one."""
    client = replace(client, patience=None)
    try:
        try:
            return client.chat(prompt, max_tokens).text
        except NoChatTemplate:
            say("This model has no chat template, so it continues the prompt as it stands.")
            return client.complete(prompt, max_tokens).text
    except Rejected as error:
        raise Refused(f"the server refuses the prompt: {error.reason}", "Change the prompt.") from None
    except BadAnswer as error:
        raise TrtbakeError(str(error), "Run without --prompt to see the server's log.") from error
