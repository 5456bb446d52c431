"""The names that a request's `model` may have, and the routes that list them."""

from datetime import UTC, datetime

from aiohttp import web

from trtbake_server.gateway.errors import ApiError
from trtbake_server.manifest import Manifest


class ServedModels:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest, self.base = manifest, manifest.served_names[0]
        self._adapter_ids: dict[str, int | None] = dict.fromkeys(manifest.served_names)
        self._adapter_ids |= {adapter.name: adapter.id for adapter in manifest.adapters}
        self._started = datetime.now(UTC).replace(microsecond=0)

    def adapter_id(self, name: str) -> int | None:
        """None for a name of the base. One that is not served is refused."""
        if name not in self._adapter_ids:
            message = f"The model `{name[:200]}` is not served here. Use: {', '.join(self._adapter_ids)}."
            raise ApiError(message, code="model_not_found", param="model", status=404)
        return self._adapter_ids[name]

    def routes(self) -> list[web.RouteDef]:
        """OpenAI's and Anthropic's clients ask the same paths, so each answer has the fields of both."""
        return [web.get("/v1/models", self._all), web.get("/v1/models/{name:.+}", self._one)]

    async def _all(self, _: web.Request) -> web.Response:
        names = list(self._adapter_ids)
        page = {"has_more": False, "first_id": names[0], "last_id": names[-1]}
        return web.json_response({"object": "list", "data": [self._card(name) for name in names], **page})

    async def _one(self, request: web.Request) -> web.Response:
        return web.json_response(self._card(request.match_info["name"]))

    def _card(self, name: str) -> dict[str, object]:
        return {
            "id": name,
            "object": "model",
            "created": int(self._started.timestamp()),
            "owned_by": "trtbake",
            "max_model_len": self._manifest.max_seq_len,
            "parent": self.base if self.adapter_id(name) else None,
            "type": "model",
            "display_name": name,
            "created_at": self._started.isoformat(),
            "lifecycle": "active",
        }
