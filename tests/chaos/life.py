"""The life of a mixed cluster, from its first object to its last deletion."""

import asyncio
import traceback

from caph.sandbox.robot import Disk
from tests.chaos.neighbours import Neighbours
from tests.chaos.witness import BOOTSTRAP_SECRET, OUR_KINDS, Witness
from tests.harness import eventually
from tests.harness.hosts import METAL_SPEC, ROBOT_CLUSTER, add_host
from tests.harness.services import add_service

# A step's ten minutes of patience are then 30 s, which a busy machine does not use up.
SPEED = 20
USER_DATA = f"#cloud-config\n# {BOOTSTRAP_SECRET}\n"
CLUSTER = ROBOT_CLUSTER | {
    "hcloudPlacementGroups": [{"name": "spread"}],
    "firewall": {"rules": [{"port": "10250", "peers": ["nodes", "loadBalancers"]}]},
}
MACHINES = {
    "control-plane": {"control_plane": True},
    "worker": {"spec": {"placementGroupName": "spread"}},
    "metal": {"kind": "HetznerBareMetalMachine", "spec": METAL_SPEC},
}


class Life:
    """An async context manager. Its parts raise AssertionError if the cluster does not get there."""

    def __init__(self, world):
        self.world = world
        self.phase = "build"
        self.neighbours = Neighbours(world)
        # The disk to install comes second, so that "the first disk" is the wrong guess.
        self.host = world.account.add_host(disks=[self.neighbours.disk, Disk()])
        self.witness = Witness(self)
        self.machines, self.nodes = {}, {}

    async def __aenter__(self):
        self.witness.watch(self.world.kube, *OUR_KINDS, "Machine", "Event")
        return self

    async def __aexit__(self, *_):
        await self.witness.stop()

    async def live(self):
        """Build and delete the cluster, and return the violations."""
        try:
            await self.begin()
            await self.grow()
            await self.delete()
        except AssertionError as failure:
            return [*self.witness.violations(), f"{self.phase}: {failure}"]
        except Exception as error:  # Such as a controller that has crashed. It must not end the sweep.
            return [*self.witness.violations(), f"{self.phase}: {error!r}\n{traceback.format_exc()}"]
        return self.witness.violations()

    async def begin(self):
        """The cluster and its control plane."""
        hints = {"rootDeviceHints": {"wwn": self.host.disks[1].wwn}}
        self.host_object = await add_host(self.world, "host", hints, server=self.host)
        vswitch = {"id": self.neighbours.vswitch.id, "subnetCidrBlock": "10.0.1.0/24"}
        self.cluster = await self.world.cluster(spec=CLUSTER | {"vSwitch": vswitch})
        self.network = self._our_only(self.world.project.networks)
        self.api_balancer = self._our_only(self.world.project.load_balancers)
        self.workload = await self.cluster.connect(initialized=False)
        self.witness.watch(self.workload.kube.within(""), "Node", "Service", "Event")
        await self._join("control-plane")
        await self.cluster.initialize()

    async def order(self, name):
        """That machine, created unless it has been."""
        if name not in self.machines:
            options = MACHINES[name] | {"user_data": USER_DATA, "wait": False}
            self.machines[name] = await self.cluster.machine(name, **options)
        return self.machines[name]

    async def grow(self):
        """The Service comes before the host, so that it gets one target at once and another later."""
        await self._join("worker")
        self.service = await add_service(self.world, self.workload, given={"use-private-ip": "true"})
        await self.service.served()
        await self._join("metal")
        await self.settled()

    async def settled(self):
        """Wait until Hetzner and the objects agree with the machines that there are."""
        await eventually(self._is_whole)
        for handle in (self.cluster, *self.machines.values()):
            await handle.condition("Ready")

    async def delete(self):
        """Each part must be gone with its own object, and not only when the cluster sweeps up."""
        self.phase = "delete"
        await self.remove("worker")
        await self.remove("metal")
        assert not self.host.kubelet_running, "leaked: the released host still runs its kubelet"
        assert not self.host.activation, "leaked: the released host's next boot would end in rescue"
        assert not self.host.name.startswith("bm-"), f"leaked: Robot still calls the host {self.host.name}"
        assert self.host not in self.neighbours.vswitch.members, "leaked: the host is still on the vSwitch"
        await self.host_object.wait_field("spec.consumerRef", None)
        await self.settled()
        await self.service.delete()
        assert not self.service.balancer, f"leaked: {self.service.balancer}"
        await self.remove("control-plane")
        await self.cluster.delete()
        theirs = set(map(str, self.neighbours.resources))
        left = set(self.world.project.leftovers()) - theirs
        assert not left, f"leaked: {left}"
        await self.host_object.delete()
        for secret in (self.world.secret, self.world.ssh_secret):
            await secret.wait_field("metadata.finalizers", None)

    async def remove(self, name):
        node = self.nodes.pop(name)
        assert await node.exists(), f"wrongly deleted: {node}"
        await self.machines.pop(name).delete()
        left = [server for server in self.world.project.servers.values() if server.name == name]
        assert not left, f"leaked: {left[0]}"
        if self.machines:  # Cluster API leaves the last Node, whose API server has just gone.
            await node.delete()

    async def _join(self, name):
        machine = await self.order(name)
        await machine.provisioned()
        self.nodes[name] = await machine.join(self.host.hostname if name == "metal" else name)

    def _our_only(self, table):
        ours = [each for each in table.values() if each not in self.neighbours.resources]
        assert len(ours) == 1, f"not exactly one: {list(map(str, ours))}"
        return ours[0]

    async def _is_whole(self):
        project = self.world.project
        servers = {name: machine.server for name, machine in self.machines.items() if name != "metal"}
        hosts = [self.host] if "metal" in self.machines else []
        firewall = self._our_only(project.firewalls)
        for name, server in servers.items():
            _expect(f"state of {name}", (server.status, server.boots), ("running", 1))
            _expect(f"firewalls of {name}", project.firewalls_of(server), [firewall])
            _expect(f"{name} being spread", bool(server.placement_group), name == "worker")
        _expect("kubelet of the host", self.host.kubelet_running, bool(hosts))
        _expect("the host being on the vSwitch", self.host in self.neighbours.vswitch.members, bool(hosts))
        _expect("subnets", sorted(subnet.type for subnet in self.network.subnets), ["cloud", "vswitch"])

        self._check_balancer(self.api_balancer, {6443: 6443}, {servers["control-plane"].id})
        addresses = await self.machines["metal"].field("status.addresses") if hosts else []
        private = {entry["address"] for entry in addresses if entry["type"] == "InternalIP"}
        _expect("number of the host's private addresses", len(private), len(hosts))
        targets = {server.id for server in servers.values()} | private
        self._check_balancer(self.service.balancer, self.service.node_ports, targets)
        balancers = [self.api_balancer, self.service.balancer]
        admitted = {source for rule in firewall.rules for source in rule.source_ips if "." in source}
        peers = [each.ipv4 for each in (*servers.values(), *balancers)] + [host.ip for host in hosts]
        _expect("the firewall's sources", admitted, {f"{peer}/32" for peer in peers})

        nodes = dict(
            zip(self.nodes, await asyncio.gather(*(n.get() for n in self.nodes.values())), strict=True)
        )
        routes = {(nodes[name]["spec"]["podCIDR"], each.private_ips[0]) for name, each in servers.items()}
        _expect("routes", {(route.destination, route.gateway) for route in self.network.routes}, routes)
        return True

    def _check_balancer(self, balancer, ports, targets):
        listeners = {port: service.destination_port for port, service in balancer.services.items()}
        _expect(f"listeners of {balancer}", listeners, ports)
        _expect(f"targets of {balancer}", {target.value for target in balancer.targets}, targets)
        _expect(f"networks of {balancer}", [each.network for each in balancer.attachments], [self.network])


def _expect(what, found, expected):
    assert found == expected, f"{what}: {found}, and not {expected}"
