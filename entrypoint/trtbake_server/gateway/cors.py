"""Let pages of the allowed origins call the API from a browser, and read its errors too."""

from collections.abc import Collection

from aiohttp import hdrs, web

PREFLIGHT_SECONDS = 600


def is_preflight(request: web.Request) -> bool:
    return request.method == "OPTIONS" and hdrs.ACCESS_CONTROL_REQUEST_METHOD in request.headers


async def add_cors_headers(origins: Collection[str], request: web.Request, response: web.StreamResponse) -> None:
    response.headers.add(hdrs.VARY, hdrs.ORIGIN)
    origin = request.headers.get(hdrs.ORIGIN, "").lower()
    if not origin or not ("*" in origins or origin in origins):
        return
    response.headers[hdrs.ACCESS_CONTROL_ALLOW_ORIGIN] = "*" if "*" in origins else origin
    response.headers[hdrs.ACCESS_CONTROL_EXPOSE_HEADERS] = "X-Request-Id, Retry-After"
    if is_preflight(request):
        response.headers[hdrs.ACCESS_CONTROL_ALLOW_METHODS] = "GET, POST"
        # Each SDK sends headers of its own, and `*` doesn't cover Authorization.
        wanted = request.headers.get(hdrs.ACCESS_CONTROL_REQUEST_HEADERS, "")
        response.headers[hdrs.ACCESS_CONTROL_ALLOW_HEADERS] = wanted if wanted.isascii() else ""
        response.headers[hdrs.ACCESS_CONTROL_MAX_AGE] = str(PREFLIGHT_SECONDS)
