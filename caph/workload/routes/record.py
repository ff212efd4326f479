"""The routes that we made, kept in the workload cluster, so that a restart or a move forgets none."""

from pydantic import Field

from caph.api.base import Metadata, Resource
from caph.hetzner.resources import Route
from caph.kube.client import Kube, KubeError, path, path_of


class ConfigMap(Resource):
    api_version = "v1"

    data: dict[str, str] = Field(default_factory=dict)


RECORD = ConfigMap(metadata=Metadata(namespace="kube-system", name="caph-routes"))


class RouteRecord:
    """A key for each network's ID, with a line for each route. We alone write it, so it is read once."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._data: dict[str, str] | None = None

    async def read(self, network: int) -> set[Route]:
        if self._data is None:
            self._data = ConfigMap.model_validate(await self._kube.get(path_of(RECORD)) or {}).data
        lines = (line.split() for line in self._data.get(str(network), "").splitlines())
        return {Route(destination=words[0], gateway=words[2]) for words in lines if len(words) == 3}

    async def write(self, network: int, routes: set[Route]) -> None:
        if routes == await self.read(network):
            return
        data = {str(network): "".join(sorted(f"{r.destination} via {r.gateway}\n" for r in routes))}
        self._data = None  # If the reply is lost, the write may have happened.
        try:
            written = await self._kube.merge(path_of(RECORD), {"data": data})
        except KubeError as error:
            if error.status != 404:
                raise
            body = {"metadata": {"name": RECORD.name}, "data": data}
            written = await self._kube.request("POST", path(ConfigMap, RECORD.namespace), body)
        self._data = ConfigMap.model_validate(written).data
