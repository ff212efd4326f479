"""What the templates' firewall lets in, by the rules that the controller sends to Hetzner."""

from ipaddress import ip_network

import pytest

from caph.release.templates import FLAVORS
from caph.sandbox.objects import dig
from tests.harness import eventually
from tests.harness.hosts import ROBOT_CLUSTER, add_host, add_machine
from tests.release.tools import of_kind

pytestmark = pytest.mark.world(speed=10)

API, KUBELET = {("tcp", 6443)}, {("tcp", 10250)}
ETCD = {("tcp", 2379), ("tcp", 2380)}
OVERLAY = {("udp", 8472), ("udp", 51871), ("tcp", 4240), ("icmp", None)}
NODE_PORTS = {("tcp", port) for port in range(30000, 32768)}

# What a cloud server hears from any node, further from a control plane, and from a load balancer.
CLOUD_CONTROL_PLANES = (API | KUBELET | OVERLAY, ETCD, API | NODE_PORTS)
METAL_CONTROL_PLANES = (KUBELET | OVERLAY, set(), NODE_PORTS)
ADMITTED = {
    "hcloud": CLOUD_CONTROL_PLANES,
    "hcloud-network": (API | KUBELET, ETCD, API | NODE_PORTS),
    "hetzner-hcloud-control-planes": CLOUD_CONTROL_PLANES,
    "hetzner-baremetal-control-planes": METAL_CONTROL_PLANES,
    "hetzner-baremetal-control-planes-remediation": METAL_CONTROL_PLANES,
    "topology": CLOUD_CONTROL_PLANES,
}


def admitted(world, server):
    """For each range that any rule names, every protocol and port that it may use."""
    found = {}
    for rule in (rule for wall in world.project.firewalls_of(server) for rule in wall.rules):
        assert rule.direction == "in"  # A single outbound rule would close all other outbound traffic.
        ends = [int(end) for end in rule.port.split("-")] if rule.port else []
        ports = range(ends[0], ends[-1] + 1) if ends else [None]
        for source in rule.source_ips:
            found.setdefault(ip_network(source), set()).update((rule.protocol, port) for port in ports)
    return found


@pytest.mark.parametrize("flavor", [*FLAVORS, "topology"])
async def test_a_flavor_admits_what_its_cluster_needs_and_nothing_else(world, release, flavor):
    objects = await release.generate("a", flavor)
    (source,) = of_kind(objects, "HetznerCluster") or of_kind(objects, "HetznerClusterTemplate")
    spec = dig(source, "spec.template.spec") or source["spec"]
    chosen = {field: spec[field] for field in ("firewall", "hcloudNetwork")}
    cluster = await world.cluster(spec=ROBOT_CLUSTER | chosen)

    metal_control_plane = "baremetal-control-planes" in flavor
    servers = [(await cluster.machine("worker")).server]
    hosts = []
    if metal_control_plane:
        control_plane = (await add_host(world)).server.ip
        await add_machine(cluster, "first", control_plane=True)
    else:
        servers.append((await cluster.machine("first", control_plane=True)).server)
        control_plane = servers[-1].ipv4
    if of_kind(objects, "HetznerBareMetalMachineTemplate"):
        hosts.append((await add_host(world)).server.ip)
        await add_machine(cluster)
    world.project.add_server("stranger")

    from_nodes, from_control_planes, from_balancers = ADMITTED[flavor]
    expected = dict.fromkeys([servers[0].ipv4, *hosts], from_nodes) | {
        control_plane: from_nodes | from_control_planes,
        await cluster.field("spec.controlPlaneEndpoint.host"): from_balancers,
    }
    expected = {ip_network(address): ports for address, ports in expected.items()}
    await eventually(lambda: all(admitted(world, server) == expected for server in servers))
