"""Where `caph check -f` finds what the files lack: in the management cluster and the environment."""

import os

from caph.api.base import Json
from caph.api.cluster import HetznerCluster
from caph.errors import Waiting
from caph.tools import inventory
from caph.tools.inventory import credentials_of, encoded, key_of, secrets_named
from caph.tools.report import Level, Report


async def from_cluster(given: list[Json], kubeconfig: str | None, report: Report) -> list[Json]:
    """What the files' namespaces hold already, and the Secrets that either name."""
    try:
        async with inventory.connect(kubeconfig) as kube:
            live = []
            for namespace in sorted({key_of(body)[0] for body in given}):
                live += await inventory.read(kube, namespace)
            known = [*live, *given]
            skipped = {key_of(body) for body in given if body["kind"] == "Secret"}
            if os.environ.get("HCLOUD_TOKEN"):
                skipped |= {credentials_of(body) for body in known if body["kind"] == "HetznerCluster"}
            return live + await inventory.secrets(kube, secrets_named(known) - skipped)
    except Waiting as obstacle:
        level = Level.NO_ANSWER if kubeconfig else Level.UNCHECKED
        report.add(level, "management cluster", obstacle.reason, f"What it holds already. {obstacle.message}")
        return []


def secret_from_environment(cluster: HetznerCluster) -> Json:
    reference = cluster.spec.hetzner_secret_ref
    variables = {
        reference.key.hcloud_token: "HCLOUD_TOKEN",
        reference.key.hetzner_robot_user: "ROBOT_USER",
        reference.key.hetzner_robot_password: "ROBOT_PASSWORD",
    }
    data = encoded({key: os.environ.get(variable, "") for key, variable in variables.items()})
    metadata = {"namespace": cluster.namespace, "name": reference.name}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
