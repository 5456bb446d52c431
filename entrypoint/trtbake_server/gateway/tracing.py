"""An OpenTelemetry span for each request. This is imported only if spans are wanted: it takes time and memory."""

import logging
import os
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from opentelemetry import propagate
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import Span, SpanKind, StatusCode

from trtbake_server.gateway.exchange import EXCHANGE, Exchange
from trtbake_server.gateway.observing import shown_path
from trtbake_server.gateway.probes import PROBE_PATHS

log = logging.getLogger(__name__)


def _otlp_variable(name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")


def _exporter() -> SpanExporter:
    """Each reads its other variables itself. Languages differ in the default protocol, so gRPC's own port decides."""
    usual = "grpc" if _otlp_variable("ENDPOINT").rstrip("/").endswith(":4317") else "http/protobuf"
    if (protocol := _otlp_variable("PROTOCOL").strip().lower() or usual) == "grpc":
        return GrpcExporter()
    if protocol != "http/protobuf":
        log.warning("Spans are sent as http/protobuf, not %s. Set OTEL_EXPORTER_OTLP_PROTOCOL to it or grpc.", protocol)
    return HttpExporter()


def _describe(span: Span, request: web.Request, exchange: Exchange) -> None:
    attributes: dict[str, Any] = {
        "http.response.status_code": exchange.status,
        "http.request.header.x-request-id": [exchange.id],
        "client.address": request.remote,
        "error.type": exchange.error,
        "gen_ai.request.model": exchange.model,
        "gen_ai.usage.input_tokens": exchange.prompt_tokens,
        "gen_ai.usage.output_tokens": exchange.completion_tokens,
        "gen_ai.server.time_to_first_token": exchange.first_token_seconds,
    }
    span.set_attributes({name: value for name, value in attributes.items() if value is not None})
    if exchange.status >= 500:
        span.set_status(StatusCode.ERROR)


def trace_requests(app: web.Application, service: str) -> Middleware:
    """`service` is the name unless OTEL_SERVICE_NAME or OTEL_RESOURCE_ATTRIBUTES gives one."""
    resource = Resource.create({SERVICE_NAME: service}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(_exporter()))
    tracer = provider.get_tracer("trtbake")

    @web.middleware
    async def trace(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in PROBE_PATHS:
            return await handler(request)
        name, exchange = request.method, request[EXCHANGE]
        attributes = {"http.request.method": request.method, "url.path": shown_path(request), "url.scheme": "http"}
        if route := request.match_info.route.resource:
            name, attributes["http.route"] = f"{name} {route.canonical}", route.canonical
        span = tracer.start_span(name, propagate.extract(request.headers), SpanKind.SERVER, attributes)
        exchange.trace_id = f"{span.get_span_context().trace_id:032x}"
        try:
            return await handler(request)
        finally:
            _describe(span, request, exchange)
            span.end()

    async def send_the_rest(_: web.Application) -> None:
        provider.shutdown()

    app.on_cleanup.append(send_the_rest)
    return trace
