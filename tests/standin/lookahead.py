"""A double of lookahead decoding: what it leaves of a request, and which tokens come in one step."""

from dataclasses import replace

SIZES = ("lookahead_window_size", "lookahead_ngram_size", "lookahead_verification_set_size")


def ngram_size(build, parameters):
    """0 for an engine that was built without it, whatever the parameters say."""
    if not build["max_draft_len"]:
        return 0
    assert parameters["decoding_mode"] == "lookahead", "Lookahead decoding config must be provided"
    assert all(parameters.get(name, "").isdigit() for name in SIZES), "lookahead parameters are not specified"
    window, ngram, verified = (int(parameters[name]) for name in SIZES)
    drafted = max(ngram - 2, 0) + (window - 1 + verified) * (ngram - 1)
    assert drafted <= build["max_draft_len"], "maxDraftTokens <= mModelConfig.getMaxDecodingDraftTokens()"
    return ngram


def honoured(asked):
    """The rest is dropped without a word."""
    unpenalized = {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
    return replace(asked, top_k=1, temperature=1.0, bad_words=(), **unpenalized)


def was_guessed(earlier, step, ngram):
    """Whether the step's tokens once followed the token before them, so that the step yields one more."""
    wanted = [earlier[-1], *step]
    return len(step) < ngram and any(earlier[at : at + len(wanted)] == wanted for at in range(len(earlier)))
