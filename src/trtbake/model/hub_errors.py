"""Retry the Hub's passing faults, and explain the lasting ones."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import httpx2
from huggingface_hub import HfApi, constants, errors, get_session, get_token, hf_raise_for_status
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

from trtbake.diagnostics.secrets import redactor
from trtbake.errors import TrtbakeError, program
from trtbake.model.snapshot import BadModel
from trtbake.oci.retries import RetryPolicy, TransientFailure, retrying

Result = TypeVar("Result")
HUB_FAILURES = (
    httpx2.HTTPError,
    errors.EntryNotFoundError,
    errors.FileMetadataError,
    errors.OfflineModeIsEnabled,
)
LOG_IN = "set HF_TOKEN or run `hf auth login`"
# The window of the Hub's rate limit is five minutes.
LONGEST_WAIT = 310


def asking_hub(source: str, request: Callable[[], Result]) -> Result:
    def attempt() -> Result:
        if _stop_at_rate_limit not in (hooks := get_session().event_hooks["response"]):
            hooks.append(_stop_at_rate_limit)
        try:
            return request()
        except Exception as error:
            # The library wraps some of them, in a ValueError among others.
            causes = [link for link in _chain(error) if isinstance(link, HUB_FAILURES)]
            if not causes or isinstance(error, TrtbakeError):
                raise
            cause = next((link for link in causes if isinstance(link, httpx2.HTTPError)), causes[0])
            if not _may_pass(cause) or (asked := _asked_wait(cause)) > LONGEST_WAIT:
                raise _explained(source, cause) from error
            if is_rate_limit(cause):
                raise TransientFailure("the Hub's rate limit is reached", str(asked)) from cause
            raise TransientFailure(f"the Hub failed ({_status(cause) or type(cause).__name__})", str(asked)) from cause

    def give_up(_: str, failure: TransientFailure) -> TrtbakeError:
        return _explained(source, failure.__cause__ or failure)

    return retrying(
        f"get {source}", attempt, RetryPolicy(5, first_pause=1, longest_asked_pause=LONGEST_WAIT, give_up=give_up)
    )


def _stop_at_rate_limit(response: httpx2.Response) -> None:
    """The library would wait by itself, for however long it is told, but only in some of its requests."""
    if response.status_code == 429:
        hf_raise_for_status(response)


def _asked_wait(error: BaseException) -> int:
    headers = _headers(error)
    # Every answer has this header. It is the reason only if nothing remains.
    if (limit := parse_ratelimit_headers(headers)) and not limit.remaining:
        return limit.reset_in_seconds + 1
    return int(seconds) if (seconds := headers.get("Retry-After", "")).isdecimal() else 0


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _response(error: BaseException) -> httpx2.Response:
    assert isinstance(error, errors.HfHubHTTPError | httpx2.HTTPStatusError)
    return error.response


def _status(error: BaseException) -> int:
    answered = isinstance(error, errors.HfHubHTTPError | httpx2.HTTPStatusError)
    return _response(error).status_code if answered else 0


def _headers(error: BaseException) -> httpx2.Headers:
    return _response(error).headers if _status(error) else httpx2.Headers()


def is_rate_limit(error: BaseException) -> bool:
    return _status(error) == 429


def _may_pass(error: BaseException) -> bool:
    interrupted = httpx2.TimeoutException | httpx2.ReadError | httpx2.RemoteProtocolError
    return isinstance(error, interrupted) or _status(error) in (408, 429) or _status(error) >= 500


def _token_is_rejected() -> bool:
    try:
        HfApi().whoami()
    except httpx2.HTTPError as error:
        return _status(error) == 401
    return False


def _explained(source: str, error: BaseException) -> TrtbakeError:
    """With the Hub's own hint, which alone names a right that a fine-grained token lacks."""
    failure, hint = _diagnosis(source, error), _headers(error).get("X-Error-Message")
    # To a stranger the Hub answers "Invalid username or password" for any repository that it does not show.
    if hint and not (isinstance(error, errors.RepositoryNotFoundError) and _status(error) == 401):
        failure.fix = f"The Hub says: {''.join(filter(str.isprintable, hint)).rstrip('.')}. {failure.fix}"
    redact = redactor()
    return type(failure)(redact(failure.reason), redact(failure.fix))


def _diagnosis(source: str, error: BaseException) -> TrtbakeError:
    token, status = get_token(), _status(error)
    page = f"https://huggingface.co/{source}"
    if isinstance(error, errors.RevisionNotFoundError):
        return BadModel(f"{source} has no such revision", f"Correct `revision`, or run `{program()} lock --update`.")
    if token and status in (401, 403) and _token_is_rejected():
        return BadModel("the Hub rejects your token", f"It is mistyped, expired or revoked. Make a new one; {LOG_IN}.")
    if isinstance(error, errors.GatedRepoError) and not token:
        return BadModel(f"{source} is gated and no token is set", f"Accept the licence at {page}, then {LOG_IN}.")
    if isinstance(error, errors.GatedRepoError):
        return BadModel(
            f"your token is valid, but its account has not been granted access to {source}",
            f"Accept the licence at {page} and wait for approval.",
        )
    if isinstance(error, errors.RepositoryNotFoundError) or status == 404:
        return BadModel(
            f"{source} is not a folder here, and the Hub has no such repository or file",
            f"Check the spelling. For a private repository, {LOG_IN}.",
        )
    if is_rate_limit(error):
        return TrtbakeError(
            f"can't get {source}: the rate limit of {constants.ENDPOINT} is reached",
            f"Try again {f'in {seconds} s' if (seconds := _asked_wait(error)) else 'later'}. "
            f"{'Finished files are kept' if token else f'An account has a limit of its own: {LOG_IN}'}.",
        )
    if status in (401, 403):
        # A large file comes from another host than the Hub's own.
        return BadModel(
            f"{_response(error).url.netloc.decode()} denies access to {source} ({status})",
            "Check that your token may read this repository, and that your mirror or proxy allows it.",
        )
    detail = str(error).partition("\n")[0] or type(error).__name__
    return TrtbakeError(
        f"can't get {source} from {constants.ENDPOINT}: {detail}",
        "Check the network and try again. HF_ENDPOINT names a mirror, HTTPS_PROXY a proxy and SSL_CERT_FILE "
        "a private CA.",
    )
