"""Copies the Hetzner credentials into a workload cluster, if something there needs them."""

import base64

from caph import wake
from caph.api.cluster import HetznerCluster
from caph.api.core import Secret
from caph.kube.client import Kube, path

_NAMESPACE = "kube-system"
# The name, and the keys, that Hetzner's charts read.
_HCLOUD = "hcloud"
_AUDIT = 1800


def contents(cluster: HetznerCluster, source: Secret, with_robot: bool) -> dict[str, dict[str, str | None]]:
    """The entries of each copy, by its name. None takes an entry out."""
    reference, endpoint = cluster.spec.hetzner_secret_ref, cluster.spec.control_plane_endpoint
    keys, network = reference.key, cluster.status.network_status
    # For each key in Hetzner's charts, the user's. An empty one is how to say that there is no such entry.
    charts = {"robot-user": keys.hetzner_robot_user, "robot-password": keys.hetzner_robot_password}
    charts = {theirs: key for theirs, key in charts.items() if key}
    entries = {key: source.text(key) if with_robot else None for key in charts.values()}
    charts["token"], entries[keys.hcloud_token] = keys.hcloud_token, source.text(keys.hcloud_token)
    if cluster.spec.network and network and network.id:
        entries["network"] = str(network.id)
    if endpoint and endpoint.host:
        entries |= {"apiserver-host": endpoint.host, "apiserver-port": str(endpoint.port)}
    standard = {theirs: entries[key] for theirs, key in charts.items()}
    return {reference.name: entries} | {_HCLOUD: entries | standard}


async def sync(
    kube: Kube, cluster: HetznerCluster, source: Secret, *, needed: bool, with_robot: bool
) -> bool:
    """Writes the copies if they are `needed` or one is there already, and says whether there are any."""
    wake.after(_AUDIT)
    wanted = contents(cluster, source, with_robot)
    present = {name: body for name in wanted if (body := await kube.get(path(Secret, _NAMESPACE, name)))}
    if not needed and not present:
        return False
    for name, entries in wanted.items():
        data = {key: text and base64.b64encode(text.encode()).decode() for key, text in entries.items()}
        if name not in present:
            body = {"metadata": {"name": name}, "data": {k: v for k, v in data.items() if v is not None}}
            await kube.request("POST", path(Secret, _NAMESPACE), body)
        elif present[name]["metadata"]["uid"] == source.metadata.uid:
            continue  # The cluster manages itself, and this is the original.
        elif any(present[name].get("data", {}).get(key) != value for key, value in data.items()):
            await kube.merge(path(Secret, _NAMESPACE, name), {"data": data})
    return True
