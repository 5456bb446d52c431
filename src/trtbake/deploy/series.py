"""How the alerts and the dashboard find one service's metrics, by the labels that its PodMonitor adds."""

from dataclasses import dataclass

SERVICE_LABEL = "trtbake_service"
PORT_LABEL = "trtbake_port"
# The values of that label, by the image's name for the port.
SCRAPED_PORTS = {"openai": "gateway", "metrics": "triton"}
# What callers of Triton's own API ask. The model behind it is no use here: on the Python backend it counts an error
# as a success, and so it does a request to stop.
ENSEMBLE = 'model="ensemble"'
# A client that leaves is no failure of the server's.
NOT_CANCELLED = 'reason!="CANCELED"'


@dataclass(frozen=True)
class Series:
    service: str
    # None where it is left to kubectl, and so can't be known.
    namespace: str | None

    def of(self, metric: str, *matchers: str) -> str:
        namespace = [f'namespace="{self.namespace}"'] if self.namespace else []
        own = [*namespace, f'{SERVICE_LABEL}="{self.service}"']
        return f"{metric}{{{', '.join([*own, *matchers])}}}"

    @property
    def loaded(self) -> str:
        """1 or 0 for each pod. Triton opens its ports once the model is loaded."""
        return self.of("up", f'{PORT_LABEL}="{SCRAPED_PORTS["metrics"]}"')
