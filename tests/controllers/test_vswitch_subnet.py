"""The Cloud side of a vSwitch: its subnet, and hosts as private targets of the API load balancer."""

from ipaddress import IPv4Network

import pytest

from caph.sandbox.cloud.resources import Subnet
from tests.controllers.test_networks import borrowing
from tests.harness import eventually
from tests.harness.hosts import ROBOT_CLUSTER, add_host, add_machine

pytestmark = pytest.mark.world(speed=10)
JOINED = "status.networkStatus.vSwitchID"


@pytest.fixture
def vswitch(world):
    return world.account.add_vswitch().id


@pytest.fixture
def company(world):
    return world.project.add_network("company", "172.20.0.0/16", labels={"team": "ops"})


def naming(id, subnet="10.0.1.0/24"):
    return {"vSwitch": {"id": id, "subnetCidrBlock": subnet}}


def coupled(network):
    return {str(subnet.ip_range): subnet.vswitch_id for subnet in network.subnets if subnet.vswitch_id}


async def test_a_running_cluster_gains_a_vswitch_once_its_wrong_id_is_corrected(world, vswitch):
    cluster = await world.cluster()
    await cluster.patch_spec(naming(vswitch + 1000))
    await cluster.condition("NetworkReady", False, says="vSwitch not found")
    await cluster.machine()

    await cluster.patch_spec(naming(vswitch))
    await cluster.wait_field(JOINED, vswitch)
    (network,) = world.project.networks.values()
    assert coupled(network) == {"10.0.1.0/24": vswitch}

    await cluster.patch_status(None)
    world.project.requests.clear()
    await world.controller.restart()
    await cluster.wait_field(JOINED, vswitch)
    assert world.project.requests.writes == []


@pytest.mark.parametrize("there_before", [False, True])
async def test_a_borrowed_network_is_left_as_it_was_and_one_cluster_has_its_vswitch(
    world, company, vswitch, there_before
):
    if there_before:
        company.subnets.append(Subnet(IPv4Network("172.20.8.0/24"), "eu-central", "vswitch", vswitch))
    before = list(company.subnets)
    first = await world.cluster("first", borrowing("172.20.1.0/24") | naming(vswitch, "172.20.8.0/24"))
    assert coupled(company) == {"172.20.8.0/24": vswitch}
    assert await first.field("status.networkStatus.ipRange") == "172.20.0.0/16"

    spec = borrowing("172.20.2.0/24") | naming(vswitch, "172.20.8.0/24")
    second = await world.cluster("second", spec, wait=False)
    await second.condition("Ready", False, "SubnetUnavailable", says="another cluster")
    await second.delete()
    assert coupled(company) == {"172.20.8.0/24": vswitch}
    await first.delete()
    assert (company.subnets, company.labels) == (before, {"team": "ops"})


async def test_a_refused_vswitch_leaves_no_claim_to_its_range(world, company, vswitch):
    cluster = await world.cluster(spec=borrowing("172.20.1.0/24"))
    labels = dict(company.labels)
    await cluster.patch_spec(naming(vswitch + 1000, "172.20.8.0/24"))
    await cluster.condition("NetworkReady", False, says="vSwitch not found")
    await cluster.patch_spec({"vSwitch": None})
    await eventually(lambda: company.labels == labels)


async def test_a_vswitch_of_another_network_is_explained(world, vswitch):
    await world.cluster("first", naming(vswitch))
    second = await world.cluster("second", naming(vswitch), wait=False)
    await second.condition("Ready", False, "VSwitchInUse", says="network first")


async def test_servers_get_no_addresses_in_the_subnet_of_a_vswitch(world, company, vswitch):
    company.subnets.append(Subnet(IPv4Network("172.20.8.0/24"), "eu-central", "vswitch", vswitch))
    cluster = await world.cluster(spec=borrowing("172.20.8.0/24"), wait=False)
    await cluster.condition("Ready", False, "SubnetUnavailable", says="overlaps 172.20.8.0/24")


async def test_a_private_load_balancer_reaches_a_host_by_its_vswitch_address(world, vswitch):
    private = {"controlPlaneLoadBalancer": {"public": False}}
    cluster = await world.cluster(spec=ROBOT_CLUSTER | private | naming(vswitch))
    await add_host(world)
    machine = await add_machine(cluster, control_plane=True)
    (balancer,) = world.project.load_balancers.values()

    (target,) = await eventually(lambda: balancer.targets)
    assert target.value.startswith("10.0.1.")
    assert {"type": "InternalIP", "address": target.value} in await machine.field("status.addresses")
    await machine.delete()
    assert balancer.targets == []
    await cluster.delete()
    assert world.project.leftovers() == []
