"""What a machine is told to become, whatever the format of its user data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from caph.sandbox.kube import Object
from caph.sandbox.pki import KeyPair

API_PORT = 6443


@dataclass(frozen=True, kw_only=True)
class Founding:
    """All that it takes to start a cluster. `objects` are what its founder leaves in kube-system."""

    name: str
    ca: KeyPair
    version: str
    pod_subnet: str
    cni: str | None
    objects: Sequence[Object]


@dataclass(frozen=True, kw_only=True)
class Bootstrap:
    """With a `token` the machine can join the cluster at `endpoint`, and with a `founding` start it."""

    name: str
    endpoint: str
    token: str = ""
    founding: Founding | None = None
    control_plane: bool = False
    api_port: int = API_PORT
    kubelet_flags: Mapping[str, str] = field(default_factory=dict)
    taints: Sequence[Object] | None = None
    version: str | None = None

    @property
    def endpoint_host(self) -> str:
        return urlsplit(f"//{self.endpoint}").hostname or ""

    @property
    def labels(self) -> dict[str, str]:
        return settings(self.kubelet_flags.get("node-labels", "").split(","))

    @property
    def wants_serving_certificate(self) -> bool:
        return self.kubelet_flags.get("rotate-server-certificates") == "true"


def settings(entries: Sequence[str]) -> dict[str, str]:
    """From entries such as `name=value`."""
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)
