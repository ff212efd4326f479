"""What belongs to others in the same project and account, made to look as much like ours as it can."""

from caph.sandbox.cloud.resources import Route, Target
from caph.sandbox.robot import Disk, installed_system
from tests.harness.services import SERVICE_UID


class Neighbours:
    """A cluster of the same name in another namespace, a host on our vSwitch, and a disk of data."""

    def __init__(self, world):
        project = self._project = world.project
        labels = {"caph-namespace": "elsewhere", "caph-cluster": "demo", "caph-cluster-demo": "owned"}
        network = project.add_network("their-network", labels=dict(labels))
        group = project.add_placement_group("their-group", labels=dict(labels))
        server = project.add_server(
            "their-server",
            network=network,
            placement_group=group,
            labels=labels | {"machine.caph-name": "worker", "machine_type": "worker"},
        )
        network.routes.append(Route("10.244.1.0/24", server.private_ips[0]))
        balancer = project.add_load_balancer(
            "their-balancer",
            network=network,
            ports={80: 30080},
            servers=[server],
            labels=labels | {SERVICE_UID: "theirs"},
        )
        firewall = project.add_firewall(
            "their-firewall", labels=dict(labels), applied_to=[Target("server", server.id)]
        )
        address = project.add_primary_ip("their-address")
        self.resources = [network, group, server, balancer, firewall, address, *project.ssh_keys.values()]
        # It accepts our key, so only our own care keeps us out.
        system = installed_system(world.hetzner.public_key, "their-host")
        self.host = world.account.add_host("their-host", disks=[Disk().with_system(system)])
        self.vswitch = world.account.add_vswitch()
        self.vswitch.members.append(self.host)
        self.disk = Disk().with_group("their-data")
        self._before = self._state()

    def harmed(self):
        now = self._state()
        return [
            f"{name} was {before} and is {now[name]}"
            for name, before in self._before.items()
            if now[name] != before
        ]

    def _state(self):
        host = self.host
        return {
            **{str(each): repr(each) if self._project.exists(each) else "gone" for each in self.resources},
            "their host": (host.name, list(host.resets), host.activation, host.connections),
            "their vSwitch": (self.vswitch.cancelled, host in self.vswitch.members),
            "their disk in our host": self.disk.fingerprint(),
        }
