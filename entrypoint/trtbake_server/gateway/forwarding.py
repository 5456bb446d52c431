"""Pass /v2/ on to Triton's HTTP port. With an API key, this is the only way to Triton's inference API."""

from collections.abc import Mapping
from contextlib import nullcontext

from aiohttp import ClientError, ClientSession, ClientTimeout, TCPConnector, web
from yarl import URL

from trtbake_server.gateway.admission import Admission
from trtbake_server.gateway.errors import ApiError
from trtbake_server.gateway.guard import noted_failure
from trtbake_server.gateway.reading import read_body
from trtbake_server.gateway.sending import until_sent
from trtbake_server.settings import Settings
from trtbake_server.triton import TOKEN_HEADER

# All that Triton's protocol needs. The caller's key in particular goes no further.
PASSED_HEADERS = ("Content-Type", "Content-Encoding", "Accept-Encoding", "Inference-Header-Content-Length")


def _passed(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in PASSED_HEADERS if name in headers}


def _port_failure(error: ClientError) -> ApiError:
    return ApiError(f"Triton's HTTP port failed: {error}", code="engine_error", status=502)


class Forwarder:
    def __init__(self, settings: Settings, token: str, admission: Admission) -> None:
        self._settings, self._admission = settings, admission
        self._origin = URL.build(scheme="http", host=settings.own_address, port=settings.http_port)
        self._session = ClientSession(
            connector=TCPConnector(limit=0),
            headers={TOKEN_HEADER: token},
            timeout=ClientTimeout(total=None),
            auto_decompress=False,
            skip_auto_headers=["Accept-Encoding"],
        )

    async def forward(self, request: web.Request) -> web.StreamResponse:
        self._admission.require_serving()
        body, response = await read_body(request, self._settings), web.StreamResponse()
        try:
            # Only a POST can generate. Health and metadata must not wait for a place.
            async with self._admission.request() if request.method == "POST" else nullcontext():
                await self._relay(request, body, response)
        except (ClientError, ApiError) as error:
            failure = error if isinstance(error, ApiError) else _port_failure(error)
            if not response.prepared:
                raise failure from None
            if request.transport:
                noted_failure(request, failure)
                # Only a broken connection can tell the client that the body is incomplete.
                request.transport.abort()
        return response

    async def _relay(self, request: web.Request, body: bytes, response: web.StreamResponse) -> None:
        url = self._origin.join(request.rel_url)
        # aiohttp has already unpacked a compressed body.
        headers = {name: value for name, value in _passed(request.headers).items() if name != "Content-Encoding"}
        async with self._session.request(request.method, url, data=body or None, headers=headers) as upstream:
            response.set_status(upstream.status)
            response.headers.update(_passed(upstream.headers))
            response.content_length = upstream.content_length
            await response.prepare(request)
            async for chunk in upstream.content.iter_any():
                await response.write(chunk)
            await response.write_eof()
            await until_sent(request)

    async def close(self) -> None:
        await self._session.close()
