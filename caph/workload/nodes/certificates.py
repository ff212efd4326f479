"""Approves our kubelets' serving certificates. None is denied: another approver may know better."""

from ipaddress import IPv4Address, IPv6Address

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.x509.oid import NameOID
from pydantic import Base64Bytes, Field

from caph import clock
from caph.api.base import Key, Model, Resource, Status
from caph.hetzner.resources import Server
from caph.kube import jobs
from caph.kube.client import path_of
from caph.kube.mirror import Mirror
from caph.workload.context import Context, condition
from caph.workload.nodes import addresses
from caph.workload.nodes.addresses import IP
from caph.workload.nodes.finder import Finder, Found, NotServed
from caph.workload.objects import Node

_SIGNER = "kubernetes.io/kubelet-serving"
_NODE, _NODES = "system:node:", "system:nodes"
_USAGES = {"digital signature", "server auth"}
# A kubelet waits a quarter of an hour, then asks anew. An older request may be an earlier machine's.
_OLDEST = 3600


class RequestSpec(Model):
    request: Base64Bytes = b""
    signer_name: str = ""
    usages: list[str] = Field(default_factory=list)
    username: str = ""
    groups: list[str] = Field(default_factory=list)


class CertificateSigningRequest(Resource):
    api_version = "certificates.k8s.io/v1"
    namespaced = False

    spec: RequestSpec = Field(default_factory=RequestSpec)
    status: Status = Field(default_factory=Status)


class Improper(Exception):
    """Completes "Not approved, as ..."."""


async def serve(context: Context) -> None:
    mirror = Mirror(context.kube, CertificateSigningRequest, {"fieldSelector": f"spec.signerName={_SIGNER}"})
    async with mirror.running():
        await jobs.follow("CertificateSigningRequest", Approver(context, mirror).run, mirror)


class Approver:
    def __init__(self, context: Context, requests: Mirror[CertificateSigningRequest]) -> None:
        self._context = context
        self._requests = requests
        self._finder = Finder(context)

    async def run(self, key: Key) -> None:
        request = self._requests.peek(key)
        if request is None or request.status.conditions or not request.spec.username.startswith(_NODE):
            return
        filed = clock.parse(request.metadata.creation_timestamp or clock.stamp())
        node = self._context.nodes.get(("", request.spec.username.removeprefix(_NODE)))
        if node is None or clock.now() - filed > _OLDEST:
            return
        try:
            ips = requested_ips(request.spec, node.name)
            await self._check_addresses(node, await self._finder.find(node, filed), ips, filed)
        except NotServed:
            return
        except Improper as why:
            self._context.events.warning(request, "CSRNotApproved", f"Not approved, as {why}.")
            return
        approval = condition(
            "Approved", True, "CSRValidationSucceed", "caph has checked the name and addresses."
        )
        patch = {
            "metadata": {"uid": request.metadata.uid, "resourceVersion": request.metadata.resource_version},
            "status": {"conditions": [approval.to_json()]},
        }
        self._requests.observe(await self._context.kube.merge(f"{path_of(request)}/approval", patch))

    async def _check_addresses(self, node: Node, found: Found, ips: list[IP], filed: float) -> None:
        others = [ip for ip in ips if not addresses.type_of(ip, found.server)]
        if others and not isinstance(found.server, Server):
            vswitch = await addresses.vswitch_of(self._context, node, found, others)
            if not vswitch.declared:  # It could ask for any private address, such as the API server's.
                await addresses.await_subnet(self._context, filed)
                raise Improper(f"{others[0]} is in no declared vSwitch range. Add it to robotInternalRanges")
            own = found.assigned or node.addresses(addresses.INTERNAL)
            others = [ip for ip in others if not (vswitch.admits(ip) and str(ip) in own)]
        if others:
            raise Improper(f"{others[0]} is not an address of the server of {node.name}")


def requested_ips(spec: RequestSpec, node_name: str) -> list[IP]:
    """The addresses in a request that is otherwise just what this Node's kubelet should ask for."""
    if spec.signer_name != _SIGNER or _NODES not in spec.groups:
        raise Improper("it is not a node's request for a serving certificate")
    if set(spec.usages) - {"key encipherment"} != _USAGES:
        raise Improper("its usages are not those of a serving certificate")
    try:
        request = x509.load_pem_x509_csr(spec.request)
        names = request.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        signed, subject = request.is_signature_valid, [(part.oid, part.value) for part in request.subject]
    except (
        ValueError,
        UnsupportedAlgorithm,
        x509.ExtensionNotFound,
        x509.DuplicateExtension,
        x509.UnsupportedGeneralNameType,
    ):
        raise Improper("it cannot be read or names no host") from None
    if not signed:
        raise Improper("its signature is wrong")
    expected = {(NameOID.ORGANIZATION_NAME, _NODES), (NameOID.COMMON_NAME, _NODE + node_name)}
    if set(subject) != expected or len(subject) != len(expected):
        raise Improper(f"its subject is not O={_NODES}, CN={_NODE}{node_name}")
    ips = [name.value for name in names if isinstance(name.value, IPv4Address | IPv6Address)]
    for name in names:
        if name.value not in ips and name != x509.DNSName(node_name):
            raise Improper(f"it names {str(name.value)[:100]}, which is not {node_name}")
    return ips
