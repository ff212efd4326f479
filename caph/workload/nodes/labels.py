"""The labels that HCCM gives a Node."""

import re

from caph.hetzner.resources import Server
from caph.workload.context import AnyServer
from caph.workload.objects import PROVIDED_BY

# Datacenters have left the Cloud API, but volumes and affinities still name them.
_ZONES = {
    zone.partition("-")[0]: zone
    for zone in ("fsn1-dc14", "nbg1-dc3", "hel1-dc2", "ash-dc1", "hil-dc1", "sin-dc1")
}


def of(server: AnyServer, with_zone: bool = True) -> dict[str, str]:
    if isinstance(server, Server):
        provider, type, region = "cloud", server.server_type.name, server.location.name
        zone = _ZONES.get(region, region)
    else:
        provider, type, zone = "robot", _label_value(server.product), _label_value(server.dc.lower())
        region = zone.partition("-")[0]
    labels = {
        PROVIDED_BY: provider,
        "node.kubernetes.io/instance-type": type,
        "beta.kubernetes.io/instance-type": type,
    }
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io"):
        labels |= {f"{prefix}/region": region, f"{prefix}/zone": zone if with_zone else ""}
    return {key: value for key, value in labels.items() if value}


def _label_value(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "", text.replace(" ", "-"))[:63].strip("-_.")
