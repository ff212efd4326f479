"""Recognises what a workload cluster runs of Hetzner's: a cloud controller manager or the CSI driver."""

import re
from typing import Any

from pydantic import AliasChoices, AliasPath, Field

from caph.api.base import Model, Resource
from caph.kube.client import Kube
from caph.kube.mirror import Mirror

CCM, CSI = "ccm", "csi"
# By image, whatever the registry: names and namespaces are the user's choice.
_IMAGES = {
    CCM: re.compile(r"(^|/)(hcloud|hetzner)-cloud-controller-manager(-staging)?([:@]|$)"),
    CSI: re.compile(r"(^|/)hcloud-csi-driver([:@]|$)"),
}
_POD = ("spec", "template", "spec")


class Container(Model):
    image: str = ""


class Addon(Resource):
    api_version = "apps/v1"

    containers: list[Container] = Field(default_factory=list, validation_alias=AliasPath(*_POD, "containers"))
    ready_pods: int = Field(
        0,
        validation_alias=AliasChoices(
            AliasPath("status", "readyReplicas"), AliasPath("status", "numberReady")
        ),
    )

    def __str__(self) -> str:
        return f"{type(self).__name__} {self.namespace}/{self.name}"


class Deployment(Addon):
    pass


class DaemonSet(Addon):
    pass


class Addons:
    def __init__(self, kube: Kube) -> None:
        self.mirrors: list[Mirror[Any]] = [Mirror(kube, Deployment), Mirror(kube, DaemonSet)]

    def find(self, role: str) -> list[Addon]:
        return sorted((addon for mirror in self.mirrors for addon in mirror.select(role_of, role)), key=str)


def role_of(addon: Addon) -> str | None:
    if addon.metadata.labels.get("app.kubernetes.io/name") == "caph-ccm":
        return CCM
    images = [container.image for container in addon.containers]
    return next((role for role, pattern in _IMAGES.items() if any(map(pattern.search, images))), None)
