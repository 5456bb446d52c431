"""The checks, in the order in which they run. Apart from the rest so that `--help` imports none of it."""

from enum import StrEnum

USUAL_READY_SECONDS = 3600


class CheckName(StrEnum):
    READY = "ready"
    ISOLATED = "isolated"
    ANSWERS = "answers"
    # Reported once for each, as adapter:NAME.
    ADAPTERS = "adapters"
    NO_ECHO = "no-echo"
    CHAT_ENDS = "chat-ends"
    STREAM = "stream"
    LONGEST_PROMPT = "longest-prompt"
    FULL_BATCH = "full-batch"
    NO_SECRETS = "no-secrets"
    # Last, as it stops the server.
    DRAIN = "drain"
