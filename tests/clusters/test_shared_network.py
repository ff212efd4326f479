"""Two clusters in a company's network, which between them use every option for networks and machines."""

from collections import Counter
from functools import partial
from ipaddress import ip_address, ip_network

from caph.sandbox.cloud.resources import Route
from caph.sandbox.install import documents
from caph.sandbox.objects import INFRASTRUCTURE
from caph.sandbox.robot import Disk
from tests.clusters.running import (
    PATIENCE,
    POOL,
    all_gone,
    assert_bootstrap_data_untouched,
    check_and_apply,
    edit,
    render,
    restart_and_move,
    running,
)
from tests.harness import Handle, eventually, is_true, manifest

SUBNETS = {"private": "10.1.0.0/24", "mixed": "10.2.0.0/24"}
PODS = {"private": "10.241.0.0/16", "mixed": "10.242.0.0/16"}
VSWITCH_SUBNET = "10.3.0.0/24"
WORKERS = 11  # one more than a placement group holds
NO_PUBLIC_ADDRESS = {"publicNetwork": {"enableIPv4": False, "enableIPv6": False}}
LABELS = {"team": "search", "example.com/tier": ""}


class Company:
    """What is there before the clusters, and has to be there after them."""

    def __init__(self, sandbox):
        project = sandbox.project
        self.network = project.add_network("company", "10.0.0.0/8", labels={"owner": "ops"})
        self.gateway = project.add_server("gateway", network=self.network)
        self.office = project.add_firewall("office")
        self.vswitch = sandbox.account.add_vswitch()
        self.archive = Disk(transport="sata", rotational=True).with_data()
        self.host = sandbox.account.add_host(disks=[self.archive, Disk(), Disk()])
        self.spare = sandbox.account.add_host()
        self.default_route = Route("0.0.0.0/0", self.gateway.private_ips[0])

    @property
    def subnets(self):
        return {str(subnet.ip_range) for subnet in self.network.subnets}

    def admit(self, objects, name, existing):
        network = {
            "enabled": True,
            "existing": existing,
            "cidrBlock": None,
            "subnetCidrBlock": SUBNETS[name],
            "natGateway": self.default_route.gateway,
        }
        edit(objects, "HetznerCluster", name, {"hcloudNetwork": network})
        edit(objects, "Cluster", name, {"clusterNetwork": {"pods": {"cidrBlocks": [PODS[name]]}}})


def edit_template(objects, kind, name, spec):
    edit(objects, kind, name, {"template": {"spec": spec}})


def servers(sandbox, prefix):
    return [server for server in sandbox.project.servers.values() if server.name.startswith(prefix)]


def balancer_of(sandbox, name):
    (balancer,) = [it for it in sandbox.project.load_balancers.values() if it.labels["caph-cluster"] == name]
    return balancer


def within(subnet, member):
    return [ip_address(ip) in ip_network(subnet) for ip in member.private_ips] == [True]


async def private_cluster(sandbox, company):
    """No public address anywhere, and Flatcar workers of a type that is sold out."""
    objects = documents(await render(sandbox, "private", "hcloud-network", workers=WORKERS))
    company.admit(objects, "private", {"name": "company"})
    groups = [{"name": "control-plane"}, {"name": "workers", "overflow": True}]
    spec = {"controlPlaneLoadBalancer": {"public": False}, "hcloudPlacementGroups": groups}
    edit(objects, "HetznerCluster", "private", spec)
    workers = {"type": "cx33", "fallbackTypes": ["cpx32"], "placementGroupName": "workers", "labels": LABELS}
    edit_template(objects, "HCloudMachineTemplate", "private-control-plane", NO_PUBLIC_ADDRESS)
    edit_template(objects, "HCloudMachineTemplate", "private-md-0", NO_PUBLIC_ADDRESS | workers)
    edit_template(objects, "KubeadmConfigTemplate", "private-md-0", {"format": "ignition"})
    return objects


async def mixed_cluster(sandbox, company):
    """IPv6-only cloud workers with a firewall of their own, and a control plane on the vSwitch."""
    flavor = "hetzner-baremetal-control-planes"
    objects = documents(await render(sandbox, "mixed", flavor, BAREMETAL_SWRAID="1"))
    edit(objects, "MachineDeployment", "mixed-md-1", {"replicas": 0})
    company.admit(objects, "mixed", {"id": company.network.id})
    vswitch = {"id": company.vswitch.id, "subnetCidrBlock": VSWITCH_SUBNET}
    edit(objects, "HetznerCluster", "mixed", {"firewall": {"existing": ["office"]}, "vSwitch": vswitch})
    workers = {
        "publicNetwork": {"enableIPv4": False},
        "firewall": {"rules": [{"port": "443", "cidrs": ["::/0"]}]},
    }
    edit_template(objects, "HCloudMachineTemplate", "mixed-md-0", workers)
    return objects


def hosts(company):
    """Nobody has copied a WWN: one has a rule, and the other is to be inspected."""
    by_rule = {"serverID": company.host.number, "rootDeviceHints": {"rule": {"type": "NVMe", "count": 2}}}
    inspect = {"annotations": {"caph.cluster.x-k8s.io/inspect": "mixed"}}
    return [
        manifest(INFRASTRUCTURE, "HetznerBareMetalHost", "used", POOL, spec=by_rule),
        manifest(
            INFRASTRUCTURE, "HetznerBareMetalHost", "spare", inspect, spec={"serverID": company.spare.number}
        ),
    ]


async def assert_the_network_is_shared(sandbox, company):
    assert list(sandbox.project.networks.values()) == [company.network]
    for name, subnet in SUBNETS.items():
        assert all(within(subnet, it) for it in [balancer_of(sandbox, name), *servers(sandbox, name)])
        for node in await sandbox.workload(name).kube.list("Node"):
            if node["spec"]["providerID"].startswith("hcloud://"):
                (address,) = sandbox.project.server_named(node["metadata"]["name"]).private_ips
                assert {"type": "InternalIP", "address": address} in node["status"]["addresses"]
                assert Route(node["spec"]["podCIDR"], address) in company.network.routes
    assert company.default_route in company.network.routes


async def assert_nothing_is_public(sandbox, kube):
    balancer = balancer_of(sandbox, "private")
    assert not balancer.public_interface
    assert [target.use_private_ip for target in balancer.targets] == [True]
    endpoint = await Handle(kube, "Cluster", "private").field("spec.controlPlaneEndpoint.host")
    assert [endpoint] == balancer.private_ips
    assert {(server.ipv4, server.ipv6) for server in servers(sandbox, "private")} == {(None, None)}


async def assert_workers_are_as_ordered(sandbox, kube):
    workers = servers(sandbox, "private-md-0")
    assert sorted(Counter(server.placement_group for server in workers).values()) == [1, 10]
    for server in workers:
        machine = Handle(kube, "HCloudMachine", server.name)
        assert await machine.field("status.serverType") == server.server_type.name == "cpx32"
        await machine.condition("ServerTypeRetiring", says="cpx32")
        assert server.labels.items() >= LABELS.items()
        assert server.user_data.startswith('{"ignition"')
    (worker,) = servers(sandbox, "mixed-md-0")
    assert (worker.ipv4, bool(worker.ipv6)) == (None, True)


async def assert_the_host_is_in_the_network(sandbox, company):
    assert company.vswitch.members == [company.host]
    assert company.network.subnet_of(VSWITCH_SUBNET.partition("/")[0]).vswitch_id == company.vswitch.id
    # Every request to this cluster has gone through that target.
    (address,) = [target.value for target in balancer_of(sandbox, "mixed").targets]
    assert ip_address(address) in ip_network(VSWITCH_SUBNET)
    workload = sandbox.workload("mixed").kube
    node = await workload.get("Node", company.host.hostname)
    assert {"type": "InternalIP", "address": address} in node["status"]["addresses"]
    requests = await workload.list("CertificateSigningRequest")
    own = [it for it in requests if it["spec"]["username"] == f"system:node:{company.host.hostname}"]
    assert {is_true(request, "Approved") for request in own} == {True}


async def assert_disks_were_found(company, kube):
    first, second = (disk.partitions[-1].content for disk in company.host.disks[1:])
    assert (first, first.level, company.host.installs) == (second, "1", 1)
    found = await Handle(kube, "HetznerBareMetalHost", "spare").field("status.hardwareDetails.storage", [])
    assert [disk["wwn"] for disk in found] == [disk.wwn for disk in company.spare.disks]
    assert (company.spare.boots, company.spare.installs) == (["rescue"], 0)


def assert_firewalls_admit_the_cluster(sandbox, company):
    (worker,) = servers(sandbox, "mixed-md-0")
    walls = sandbox.project.firewalls_of(worker)
    (order,) = [
        it.body for it in sandbox.project.requests.matching("POST /servers") if it.body["name"] == worker.name
    ]
    assert {wall.id for wall in walls} == {it["firewall"] for it in order["firewalls"]}
    assert company.office in walls
    admitted = {rule.port: rule.source_ips for wall in walls for rule in wall.rules}
    assert f"{company.host.ip}/32" in admitted["8472"]
    assert worker.ipv6 in admitted["10250"]
    assert (admitted["443"], admitted.get("22")) == (["::/0"], None)


async def verify(sandbox, company, kube):
    await running(sandbox, "private", 1 + WORKERS, kube=kube)
    await running(sandbox, "mixed", 2, kube=kube)

    async def all_is_well():
        await assert_the_network_is_shared(sandbox, company)
        await assert_nothing_is_public(sandbox, kube)
        await assert_workers_are_as_ordered(sandbox, kube)
        await assert_bootstrap_data_untouched(sandbox, kube)
        await assert_the_host_is_in_the_network(sandbox, company)
        await assert_disks_were_found(company, kube)
        assert_firewalls_admit_the_cluster(sandbox, company)
        return True

    await eventually(all_is_well)


async def test_a_private_and_a_mixed_cluster_survive_a_restart_and_a_move_and_leave_what_was_lent(sandbox):
    project, company = sandbox.project, Company(sandbox)
    project.catalogue.sell_out("cx33")
    project.catalogue.deprecate("cpx32", days_left=60)
    archive = company.archive.fingerprint()
    objects = [*await private_cluster(sandbox, company), *await mixed_cluster(sandbox, company)]
    report = await check_and_apply(sandbox, [*objects, *hosts(company)])
    assert "cx33 is sold out" in report
    assert "inspect reboots the server" in report
    assert "Errors: 0, warnings: 2" in report

    # The first restart comes in the middle of a burst of orders.
    await eventually(lambda: servers(sandbox, "private-md-0"), PATIENCE)
    await sandbox.management.controller.restart()
    home = await restart_and_move(sandbox, partial(verify, sandbox, company))

    await home.kube.patch("MachineDeployment", "private-md-0", {"spec": {"replicas": 0}})
    await eventually(
        lambda: not any("overflow" in it.name for it in project.placement_groups.values()), PATIENCE
    )

    await Handle(home.kube, "Cluster", "private").delete(wait=False)
    await Handle(home.kube, "Cluster", "private").gone(PATIENCE)
    assert SUBNETS["private"] not in company.subnets
    assert company.default_route in company.network.routes
    await running(sandbox, "mixed", 2, kube=home.kube)

    await home.kube.delete("Cluster", "mixed")
    await all_gone(sandbox, home.kube, lent=[company.network, company.gateway, company.office])
    assert (company.subnets, company.network.routes) == ({"10.0.0.0/24"}, [])
    assert (company.network.labels, company.office.labels) == ({"owner": "ops"}, {})
    assert (company.vswitch.members, company.host.files.glob("/**/caph-vswitch*")) == ([], [])
    assert company.archive.fingerprint() == archive
