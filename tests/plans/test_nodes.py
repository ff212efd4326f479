"""A Node's addresses and labels, and which certificate requests are proper."""

import base64
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from caph.hetzner.resources import Server
from caph.hetzner.robot import RobotServer
from caph.workload.nodes import addresses, labels
from caph.workload.nodes.addresses import VSwitch
from caph.workload.nodes.certificates import Improper, RequestSpec, requested_ips
from caph.workload.nodes.finder import NotServed
from caph.workload.objects import PROVIDED_IP, Node

ROBOT = RobotServer(
    server_number=7,
    server_ip="198.51.100.7",
    server_ipv6_net="2001:db8:7::",
    product="Dell PowerEdge™ R640 ",
    dc="HEL1-DC4",
    ip=["198.51.100.7", "198.51.100.8"],
)
DECLARED = VSwitch(["10.0.1.0/24"], ["10.0.0.0/24"])


def cloud(location="fsn1", ipv4="203.0.113.1"):
    return Server(
        id=1,
        name="node",
        status="running",
        created="",
        server_type={"id": 1, "name": "cx23"},
        location={"id": 1, "name": location, "network_zone": "eu-central"},
        public_net={"ipv4": {"ip": ipv4}, "ipv6": {"ip": "2001:db8:1::/64"}},
        private_net=[{"network": 1, "ip": "10.0.0.2", "alias_ips": ["10.0.0.50"]}],
    )


def planned(server, announced="", family="ipv4", vswitch=None):
    node = Node(metadata={"name": "node", "annotations": {PROVIDED_IP: announced}})
    return " ".join(f"{a.type[0]}={a.address}" for a in addresses.plan(node, server, family, [], vswitch))


@pytest.mark.parametrize(
    ("server", "options", "expected"),
    [
        (cloud(), {}, "H=node E=203.0.113.1"),
        (cloud(), {"family": "ipv6"}, "H=node E=2001:db8:1::1"),
        (cloud(), {"family": "dualstack"}, "H=node E=203.0.113.1 E=2001:db8:1::1"),
        (cloud(ipv4=None), {}, "H=node E=2001:db8:1::1"),
        (cloud(), {"announced": "10.0.0.50"}, "I=10.0.0.50 H=node E=203.0.113.1"),
        (cloud(), {"announced": " 2001:DB8:1:0::AB , 203.0.113.1"}, "E=2001:db8:1::ab E=203.0.113.1 H=node"),
        (cloud(), {"announced": "::"}, "H=node E=203.0.113.1"),
        (ROBOT, {"family": "dualstack"}, "H=node E=2001:db8:7::1 E=198.51.100.7"),
        (ROBOT, {"announced": "198.51.100.8"}, "E=198.51.100.8 H=node"),
        (ROBOT, {"announced": "10.0.1.9", "vswitch": DECLARED}, "I=10.0.1.9 H=node E=198.51.100.7"),
        (ROBOT, {"announced": "172.16.0.9", "vswitch": VSwitch()}, "I=172.16.0.9 H=node E=198.51.100.7"),
    ],
)
def test_addresses(server, options, expected):
    assert planned(server, **options) == expected


@pytest.mark.parametrize(
    ("server", "announced", "vswitch", "reason"),
    [
        (cloud(), "10.0.0.3", None, "AddressNotOwned"),
        (cloud(), "2001:db8:2::1", None, "AddressNotOwned"),
        (cloud(), "eth0", None, "AddressInvalid"),
        (cloud(), "10.0.0.2,10.0.0.50", None, "AddressInvalid"),
        (ROBOT, "10.0.2.9", DECLARED, "AddressNotOwned"),
        (ROBOT, "10.0.0.9", VSwitch(reserved=["10.0.0.0/24"]), "AddressNotOwned"),
        (ROBOT, "203.0.113.1", VSwitch(), "AddressNotOwned"),
    ],
)
def test_addresses_that_are_refused(server, announced, vswitch, reason):
    with pytest.raises(NotServed) as refusal:
        planned(server, announced, vswitch=vswitch)
    assert refusal.value.reason == reason


@pytest.mark.parametrize(
    ("server", "type", "region", "zone"),
    [
        (cloud("hel1"), "cx23", "hel1", "hel1-dc2"),
        (cloud("new1"), "cx23", "new1", "new1"),
        (ROBOT, "Dell-PowerEdge-R640", "hel1", "hel1-dc4"),
    ],
)
def test_labels(server, type, region, zone):
    assert labels.of(server) == {
        "instance.hetzner.cloud/provided-by": "robot" if server is ROBOT else "cloud",
        "node.kubernetes.io/instance-type": type,
        "beta.kubernetes.io/instance-type": type,
        "topology.kubernetes.io/region": region,
        "failure-domain.beta.kubernetes.io/region": region,
        "topology.kubernetes.io/zone": zone,
        "failure-domain.beta.kubernetes.io/zone": zone,
    }


def request(subject="CN=system:node:node,O=system:nodes", extra=(), forged=False, **fields):
    names = [x509.DNSName("node"), x509.IPAddress(ip_address("10.0.0.2")), *extra]
    builder = x509.CertificateSigningRequestBuilder(x509.Name.from_rfc4514_string(subject))
    builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    signed = builder.sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    if forged:
        der = signed.public_bytes(serialization.Encoding.DER)
        signed = x509.load_der_x509_csr(der.replace(bytes([10, 0, 0, 2]), bytes([10, 0, 0, 3])))
    usual = {
        "request": base64.b64encode(signed.public_bytes(serialization.Encoding.PEM)),
        "signer_name": "kubernetes.io/kubelet-serving",
        "usages": ["digital signature", "key encipherment", "server auth"],
        "groups": ["system:nodes"],
    }
    return RequestSpec(**usual | fields)


def test_a_kubelets_request_is_proper():
    assert requested_ips(request(), "node") == [ip_address("10.0.0.2")]


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"signer_name": "kubernetes.io/kube-apiserver-client"}, "serving certificate"),
        ({"groups": ["system:authenticated"]}, "not a node's"),
        ({"usages": ["digital signature", "server auth", "client auth"]}, "usages"),
        ({"usages": ["digital signature"]}, "usages"),
        ({"request": b""}, "cannot be read"),
        ({"forged": True}, "signature"),
        ({"subject": "CN=system:node:other,O=system:nodes"}, "subject"),
        ({"subject": "CN=system:node:node,O=system:nodes,O=system:masters"}, "subject"),
        ({"extra": [x509.DNSName("kubernetes")]}, "kubernetes"),
        ({"extra": [x509.UniformResourceIdentifier("node")]}, "it names"),
        ({"extra": [x509.RFC822Name("node@example.com")]}, "node@example.com"),
    ],
)
def test_requests_that_are_improper(changes, says):
    with pytest.raises(Improper, match=says):
        requested_ips(request(**changes), "node")
