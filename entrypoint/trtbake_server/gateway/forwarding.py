"""Pass /v2/ on to Triton's HTTP port. With an API key, this is the only way to Triton's inference API."""

from collections.abc import Mapping

from aiohttp import ClientError, ClientSession, ClientTimeout, TCPConnector, web
from yarl import URL

from trtbake_server.gateway.admission import Admission
from trtbake_server.gateway.errors import ApiError
from trtbake_server.gateway.sending import until_sent

# All that Triton's protocol needs. The caller's key in particular goes no further.
PASSED_HEADERS = ("Content-Type", "Content-Encoding", "Accept-Encoding", "Inference-Header-Content-Length")


def _passed(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in PASSED_HEADERS if name in headers}


class Forwarder:
    def __init__(self, host: str, port: int, credentials: Mapping[str, str], admission: Admission) -> None:
        self._origin, self._admission = URL.build(scheme="http", host=host, port=port), admission
        self._session = ClientSession(
            connector=TCPConnector(limit=0),
            headers=credentials,
            timeout=ClientTimeout(total=None),
            auto_decompress=False,
            skip_auto_headers=["Accept-Encoding"],
        )

    async def forward(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse()
        try:
            async with self._admission.request():
                await self._relay(request, response)
        except (ClientError, ApiError) as error:
            if response.prepared and request.transport:
                # Only a broken connection can tell the client that the body is incomplete.
                request.transport.abort()
            elif isinstance(error, ApiError):
                raise
            else:
                raise ApiError(f"Triton's HTTP port failed: {error}", code="engine_error", status=502) from error
        return response

    async def _relay(self, request: web.Request, response: web.StreamResponse) -> None:
        url, body = self._origin.join(request.rel_url), await request.read()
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
