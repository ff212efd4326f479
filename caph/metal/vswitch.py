"""A host in the private network: its address, and its membership of the cluster's vSwitch."""

from collections.abc import Collection
from ipaddress import IPv4Network
from itertools import chain

from caph.api.metal import HetznerBareMetalMachine
from caph.api.network import VSwitchSpec
from caph.errors import Waiting
from caph.hetzner.errors import RobotError
from caph.hetzner.vswitch import RECHECK, VSwitch, VSwitchNotFound
from caph.metal.claim import Claim
from caph.metal.record import Membership, Record, State
from caph.metal.visit import Visit


def choose_address(subnet: str, server: int, taken: Collection[str]) -> str:
    """The first free one from a place that the server's number decides, so that a host tends to keep it."""
    network = IPv4Network(subnet)
    usable = range(2, network.num_addresses - 1)  # After the gateway, and before the broadcast address
    start = server % len(usable)
    for offset in chain(usable[start:], usable[:start]):
        if (address := str(network[offset])) not in taken:
            return address
    message = f"Every address of vSwitch.subnetCidrBlock {subnet} is taken. Delete a bare-metal Machine."
    raise Waiting("VSwitchSubnetFull", message)


async def attach(claim: Claim) -> None:
    """Before the first reboot, so that a host that cannot join is left as it is."""
    spec, number = claim.hetzner_cluster().spec.v_switch, claim.record.server
    if spec is None:  # The HetznerCluster was replaced by one without.
        return await claim.enter(State.REGISTERING)
    network = _network_range(claim, spec)
    switch = (await claim.robot()).vswitch(spec.id)
    reading = await switch.read()
    if reading.cancelled:
        message = f"The vSwitch {spec.id} is cancelled, and takes no more hosts. Revoke that in Robot."
        await claim.hold(Waiting("VSwitchCancelled", message, RECHECK))
    membership = claim.record.vswitch or await _assign(claim, spec, reading.vlan, network)
    status = reading.status_of(number)
    if status == "ready":
        return await claim.enter(State.REGISTERING)
    if status == "failed":
        message = f"Robot failed to attach {claim} to the vSwitch {spec.id}. Remove it from there to retry."
        await claim.hold(Waiting("VSwitchAttachFailed", message, RECHECK))
    if status is None:
        await claim.announce(vswitch=membership.model_copy(update={"attached_by_us": True}))
        await _ask_to_attach(claim, switch)
    message = f"{claim} is being attached to the vSwitch {spec.id} in Robot."
    raise Waiting("AttachingVSwitch", message, switch.next_reading, passing=True)


async def _ask_to_attach(claim: Claim, switch: VSwitch) -> None:
    try:
        await switch.attach(claim.record.server)
    except RobotError as error:
        if error.status not in (400, 404, 409):
            raise
        message = (
            f"Robot refuses to attach {claim} to the vSwitch {switch.id}: {error.code}. A vSwitch takes 100"
            " servers, and a server five vSwitches with different VLANs. Make room in Robot."
        )
        await claim.hold(Waiting("VSwitchAttachRefused", message, 2 * RECHECK))


def _network_range(claim: Claim, spec: VSwitchSpec) -> str:
    hetzner_cluster = claim.hetzner_cluster()
    network = hetzner_cluster.status.network_status
    if network and network.ip_range and network.v_switch_id == spec.id:
        return network.ip_range
    message = f"The vSwitch is not in the network yet. See the HetznerCluster {hetzner_cluster.name}."
    raise Waiting("WaitingForVSwitchSubnet", message)


async def _assign(claim: Claim, spec: VSwitchSpec, vlan: int, network: str) -> Membership:
    async with claim.shop.choosing:
        others = claim.manager.cache(HetznerBareMetalMachine).all()
        records = filter(None, map(Record.if_readable, others))
        taken = {r.vswitch.address for r in records if r.vswitch and r.vswitch.id == spec.id}
        # A machine whose record is damaged or lost still shows its address.
        fellows = claim.manager.machines_of(claim.hetzner_cluster())
        taken.update(filter(None, (machine.address_in(spec.subnet_cidr_block) for machine in fellows)))
        address = choose_address(spec.subnet_cidr_block, claim.record.server, taken)
        membership = Membership(
            id=spec.id, address=address, subnet=spec.subnet_cidr_block, vlan=vlan, network=network
        )
        await claim.save(vswitch=membership)
    return membership


def recover(claim: Claim) -> Membership | None:
    """What the status still tells of a record that was lost. We cannot know who attached the host."""
    hetzner_cluster = claim.manager.hetzner_cluster_of(claim.machine)
    spec = hetzner_cluster.spec.v_switch if hetzner_cluster else None
    if spec and (address := claim.machine.address_in(spec.subnet_cidr_block)):
        return Membership(id=spec.id, address=address, subnet=spec.subnet_cidr_block)
    return None


async def detach(visit: Visit) -> None:
    """Returns once the host is no member, or is one by the user's own doing."""
    membership, number = visit.record.vswitch, visit.record.server
    if not (membership and membership.attached_by_us):
        return
    switch = (await visit.robot()).vswitch(membership.id)
    try:
        status = (await switch.read()).status_of(number)
    except VSwitchNotFound:
        return
    if status is None:
        return
    if status != "in process":
        await switch.detach(number)
    message = f"{visit} is being detached from the vSwitch {membership.id} in Robot."
    raise Waiting("DetachingVSwitch", message, switch.next_reading, passing=True)
