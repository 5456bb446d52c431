"""Errors in the shape that OpenAI's clients read."""

import json

from aiohttp import web

KINDS = {401: "authentication_error", 429: "rate_limit_error"}


class ApiError(Exception):
    def __init__(self, message: str, *, code: str, param: str | None = None, status: int = 400) -> None:
        super().__init__(message)
        self.code, self.param, self.status = code, param, status

    def body(self) -> str:
        kind = KINDS.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        return json.dumps({"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}})

    def response(self, body: str) -> web.Response:
        response = web.json_response(text=body, status=self.status)
        if self.status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        if self.status in (429, 503):
            response.headers["Retry-After"] = "1"
        if self.status in (408, 503):
            # The rest of a body can't be told from the next request, and a new connection may reach another replica.
            response.force_close()
        return response


def unsupported(param: str, reason: str) -> ApiError:
    return ApiError(f"`{param}` can't be honoured: {reason}", code="unsupported_parameter", param=param)


def invalid(param: str, reason: str) -> ApiError:
    return ApiError(f"`{param}`: {reason}", code="invalid_value", param=param)
