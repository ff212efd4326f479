"""The installed provider, ours or Syself's, as far as switching and removing it are concerned."""

from caph import clock
from caph.api import names
from caph.api.base import Json, Resource
from caph.errors import Waiting
from caph.kube.client import CRDS, Kube
from caph.tools.inventory import dig, items
from caph.tools.report import Level, Report

ADMISSION = "/apis/admissionregistration.k8s.io/v1"
_PROVIDER = "cluster.x-k8s.io/provider=infrastructure-hetzner"
_SETTINGS = (
    "--namespace",
    "--watch-filter",
    "--pre-provision-command",
    "--disable-csr-approval",
    "OCI_REGISTRY_AUTH_TOKEN",
    "/shared",
)
_CONTRACTS = ("cluster.x-k8s.io/v1beta1", "cluster.x-k8s.io/v1beta2")


async def check_stopped(kube: Kube) -> None:
    """A running controller would undo our changes, or act on half of them."""
    for deployment in await _deployments(kube):
        if deployment["spec"].get("replicas") or dig(deployment, "status.replicas"):
            namespace, name = deployment["metadata"]["namespace"], deployment["metadata"]["name"]
            raise Waiting(
                "ControllerRunning",
                f"The controller still runs. Run `kubectl -n {namespace} scale deployment {name}"
                " --replicas=0`, and wait until its pods are gone.",
            )
    for lease in await items(kube, "/apis/coordination.k8s.io/v1/leases"):
        spec = lease.get("spec", {})
        held = lease["metadata"]["name"].endswith(names.LEASE) and spec.get("holderIdentity")
        if held and spec.get("renewTime") and clock.since(spec["renewTime"]) < spec["leaseDurationSeconds"]:
            message = f"The controller {held} still holds its Lease. Stop it, and try again in 15 s."
            raise Waiting("ControllerRunning", message)


async def deployments(kube: Kube) -> list[str]:
    """Their paths. Applying one provider's Deployment over the other's would mix the two."""
    homes = [deployment["metadata"] for deployment in await _deployments(kube)]
    return [f"/apis/apps/v1/namespaces/{home['namespace']}/deployments/{home['name']}" for home in homes]


async def warn_of_settings(kube: Kube, report: Report) -> None:
    """What the user added to a Deployment goes with it. Only names are shown, as one value is a token."""
    found = set()
    for deployment in await _deployments(kube):
        for container in dig(deployment, "spec.template.spec.containers"):
            words = [*container.get("command", []), *container.get("args", [])]
            found |= {f"--{word.lstrip('-').partition('=')[0]}" for word in words if word.startswith("-")}
            found |= {variable["name"] for variable in container.get("env", [])}
            found |= {mount["mountPath"].rstrip("/") for mount in container.get("volumeMounts", [])}
    if lost := [name for name in _SETTINGS if name in found]:
        message = f"It has {', '.join(lost)}. Give its successor the same before you install that."
        report.add(Level.WARNING, "The controller's Deployment", "SettingsLost", message)


async def webhooks(kube: Kube) -> list[str]:
    """Their paths. With no pod behind them, they refuse every write."""
    collections = [f"{ADMISSION}/{kind}webhookconfigurations" for kind in ("mutating", "validating")]
    return [
        f"{collection}/{item['metadata']['name']}"
        for collection in collections
        for item in await items(kube, collection, labelSelector=_PROVIDER)
    ]


async def crd(kube: Kube, kind: type[Resource]) -> Json:
    """Empty if the kind is not installed."""
    return await kube.get(f"{CRDS}/{kind.crd_name()}") or {}


async def replace_crd(kube: Kube, definition: Json) -> None:
    """An apply would keep the old conversion webhook, and the old contract label beside the new one."""
    url = f"{CRDS}/{definition['metadata']['name']}"
    if (old := await kube.get(url)) is None:
        await kube.request("POST", CRDS, definition)
        return
    metadata = old["metadata"]
    labels = {name: value for name, value in metadata.get("labels", {}).items() if name not in _CONTRACTS}
    metadata["labels"] = labels | definition["metadata"]["labels"]
    metadata.get("annotations", {}).pop("cert-manager.io/inject-ca-from", None)
    await kube.request("PUT", url, definition | {"metadata": metadata})


async def _deployments(kube: Kube) -> list[Json]:
    selector = f"{_PROVIDER},control-plane=caph-controller-manager"
    return await items(kube, "/apis/apps/v1/deployments", labelSelector=selector)
