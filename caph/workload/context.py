"""What every controller of one workload cluster works with, under `caph run` and `caph ccm` alike."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import NamedTuple

from caph import wake
from caph.api.base import Condition
from caph.api.controller_manager import CloudControllerManager
from caph.api.machine import InfraMachine
from caph.api.service import LoadBalancerDefaults
from caph.errors import Waiting
from caph.hetzner.ownership import Owner
from caph.hetzner.project import Project
from caph.hetzner.resources import Network, Server
from caph.hetzner.robot import Robot, RobotServer
from caph.kube.client import Kube
from caph.kube.events import Events
from caph.kube.mirror import Mirror
from caph.workload.objects import Node

AnyServer = Server | RobotServer


@dataclass(frozen=True)
class Setup:
    """Settings and credentials: from the HetznerCluster, or from the environment."""

    settings: CloudControllerManager
    project: Project
    robot: Robot | None = None
    network_id: int | None = None
    pod_ranges: tuple[str, ...] = ()
    # The cluster's first control-plane region. `caph ccm` knows none.
    location: str | None = None
    # Only `caph ccm` changes the rest.
    zone_label: bool = True
    forward_internal_ips: bool = True
    # False if something else initialises and deletes Nodes.
    manages_nodes: bool = True
    # Robot is enabled without a login, so a Robot Node's InternalIP is taken at its word.
    trusts_robot_nodes: bool = False
    # False while no cloud Node shows that the token is for the cluster's project.
    project_is_proven: bool = True

    @property
    def balancer_defaults(self) -> LoadBalancerDefaults:
        return self.settings.load_balancers or LoadBalancerDefaults()


@dataclass(frozen=True)
class Match:
    """What is behind a Node. With no `server`, that is gone or the Node is not ours to serve."""

    server: AnyServer | None
    # Checked to be the server's: its address in the cluster's network, or on a vSwitch.
    internal_ip: str | None = None


class Inventory:
    """What is known of servers from outside the cluster. Under `caph ccm` that is nothing."""

    def machine_named(self, node_name: str) -> InfraMachine | None:
        """The cluster's machine that gives its Node this name."""
        return None

    def machine_on(self, server: AnyServer) -> InfraMachine | None:
        return None

    async def is_foreign(self, server: AnyServer, project: Project) -> bool:
        """Whether it belongs to another cluster."""
        return False


class _Obstacle(NamedTuple):
    reason: str
    message: str


class Context:
    """Reading anything here wakes the current job when that changes."""

    def __init__(self, kube: Kube, inventory: Inventory, owner: Owner | None = None) -> None:
        self.kube = kube
        self.events = Events(kube)
        self.inventory = inventory
        # The HetznerCluster, whose labels make a resource go with it. None under `caph ccm`.
        self.owner = owner
        self.nodes = Mirror(kube, Node)
        # By Node name. A Node that is missing here has not been judged yet: leave its things as they are.
        self.matches: wake.Store[str, Match] = wake.Store()
        # By Node name: what last kept it from being served.
        self.holdups: wake.Store[str, str] = wake.Store()
        # By type: conditions for the HetznerCluster.
        self.findings: wake.Store[str, Condition] = wake.Store()
        self._setup: wake.Store[None, Setup | _Obstacle] = wake.Store()

    @property
    def setup(self) -> Setup:
        """Raises Waiting while the credentials are missing or suspect, or the network is unknown."""
        setup = self._setup.get(None) or _Obstacle("Starting", "The settings have not been read yet.")
        if isinstance(setup, _Obstacle):
            raise Waiting(*setup, passing=True)
        return setup

    async def configure(self, setup: Awaitable[Setup]) -> None:
        try:
            self._setup.put(None, await setup)
        except Waiting as obstacle:
            self._setup.put(None, _Obstacle(obstacle.reason, obstacle.message))
            raise

    def report(self, type: str, obstacle: Waiting | None = None) -> None:
        why = (obstacle.reason, obstacle.message) if obstacle else ()
        self.findings.put(type, condition(type, obstacle is None, *why))

    async def network(self, max_age: float | None = None) -> Network | None:
        """The cluster's network, if it has one. Each new route changes it: prefer `setup.network_id`."""
        setup = self.setup
        if setup.network_id is None:
            return None
        if max_age is not None:
            await setup.project.networks.fresh(setup.network_id, max_age)
        if network := await setup.project.networks.get(setup.network_id):
            return network
        raise Waiting("NetworkNotFound", f"The network {setup.network_id} is not in the project.", 60)


def condition(type: str, holds: bool, reason: str = "", message: str = "") -> Condition:
    return Condition(type=type, status="True" if holds else "False", reason=reason or type, message=message)
