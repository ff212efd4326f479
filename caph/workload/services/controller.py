"""Watches Services and Nodes, and gives each Service of type LoadBalancer its addresses."""

from functools import partial
from operator import attrgetter

from caph import clock, wake
from caph.api.annotations import annotation
from caph.api.base import Key
from caph.api.service import Service
from caph.errors import Waiting
from caph.hetzner.project import Project
from caph.hetzner.resources import LoadBalancer, Server
from caph.kube import jobs
from caph.kube.client import KubeError
from caph.kube.mirror import Mirror
from caph.workload.context import Context
from caph.workload.objects import Node
from caph.workload.services import balancer as balancers
from caph.workload.services import claim
from caph.workload.services.health import Health
from caph.workload.services.scope import Scope, parse
from caph.workload.services.targets import Backend, listed

# Kubernetes' own, which HCCM uses too: either of us can finish what the other began.
FINALIZER = "service.kubernetes.io/load-balancer-cleanup"
_SCALING_DOWN = "ToBeDeletedByClusterAutoscaler"
_UNREMARKABLE = ("Starting", "WaitingForAddress", "Deleting", "ResourceBusy")
# Indexes of Services.
_wants_balancer, _uid = attrgetter("wants_balancer"), attrgetter("metadata.uid")


async def serve(context: Context) -> None:
    async with Mirror(context.kube, Service).running() as services:
        controller = ServiceController(context, services)
        await jobs.together(
            jobs.follow("Service", controller.run, services),
            jobs.whenever("ServiceDemand", controller.is_needed, controller.watch_backends),
        )


class ServiceController:
    def __init__(self, context: Context, services: Mirror[Service]) -> None:
        self._context = context
        self._services = services
        self._since = 0.0
        self._backends: wake.Store[None, list[Backend]] = wake.Store()
        # The projects that have shown us a load balancer of this cluster, or had none to show.
        self._proven: set[Project] = set()

    def is_needed(self) -> bool:
        wanted = self._services.has(_wants_balancer, True)
        return wanted and self._context.setup.balancer_defaults.enabled is not False

    async def watch_backends(self) -> None:
        """What a cluster without a load balancer is spared."""
        health = Health(self._context, self._services, self._scope)
        try:
            await jobs.together(jobs.single("ServiceBackends", self._survey), health.serve())
        finally:
            self._backends.drop(None)

    async def run(self, key: Key) -> None:
        service = self._services.peek(key)
        if service is None or not (service.wants_balancer or _has_balancer(service)):
            return
        try:
            if self._context.setup.balancer_defaults.enabled is not False:
                await self._reconcile(service.model_copy())
        except Waiting as obstacle:
            if obstacle.reason not in _UNREMARKABLE and not isinstance(obstacle, KubeError):
                self._context.events.warning(service, obstacle.reason, obstacle.message)
            raise

    async def _survey(self) -> None:
        """Sums up the Nodes once for all Services, which most changes of a Node then do not wake."""
        staying = [n for n in self._context.nodes.all() if not n.deleting and not n.has_taint(_SCALING_DOWN)]
        backends = (_backend(self._context, node) for node in staying)
        self._backends.put(None, sorted(filter(None, backends), key=lambda backend: backend.name))

    def _scope(self, service: Service) -> Scope:
        setup, self._since = self._context.setup, self._since or clock.now()
        parsed, backends = parse(service, setup.balancer_defaults), self._backends.get(None) or []
        return Scope(self._context, setup.project, service, parsed, backends, self._since)

    async def _reconcile(self, service: Service) -> None:
        with wake.untracked():
            await self._check_project()
            # The survey lags, and a new load balancer should have all its targets from the first request.
            is_new = not service.status.load_balancer.ingress
            if service.wants_balancer and (is_new or self._backends.peek(None) is None):
                await self._survey()
        scope = self._scope(service)
        if service.wants_balancer:
            await self._ensure(scope)
        else:
            await claim.release(scope)
            await self._services.set_finalizers(service, remove=[FINALIZER])

    async def _check_project(self) -> None:
        """Without cloud nodes, only the Services can show that the token is another project's."""
        setup = self._context.setup
        if setup.project_is_proven or setup.project in self._proven:
            return
        served = [s for s in self._services.all() if _has_balancer(s) and s.status.load_balancer.ingress]
        if served and not any([await self._scope(service).owned(LoadBalancer) for service in served]):
            raise Waiting(
                "HCloudCredentialsSuspect",
                "HCLOUD_TOKEN sees none of this cluster's load balancers, so it is probably for another"
                " project. No load balancer is changed until the right token is there. If they are really"
                f" all gone, remove the finalizer {FINALIZER} from their Services.",
                60,
            )
        self._proven.add(setup.project)

    async def _ensure(self, scope: Scope) -> None:
        service = scope.service
        if others := [f"{p.port}/{p.protocol}" for p in service.spec.ports if p.protocol != "TCP"]:
            scope.warn("UnsupportedProtocol", f"No listener for {listed(others)}: Hetzner carries only TCP.")
        found = await claim.renew(scope) or await claim.unclaimed(scope, partial(self._services.has, _uid))
        scope = scope.on(found)
        order = await balancers.prepare(scope, found)
        if FINALIZER not in service.metadata.finalizers:
            await self._services.set_finalizers(service, add=[FINALIZER])
            return  # That write wakes us, and the order is then made from the Nodes as they are by now.
        balancer = await balancers.sync(scope, found or await balancers.create(scope, order), order)
        await self._publish(scope, balancer)
        await claim.rename(scope, balancer)

    async def _publish(self, scope: Scope, balancer: LoadBalancer) -> None:
        service, ingress = scope.service, balancers.ingress(scope, balancer)
        if ingress != service.status.load_balancer.ingress:
            await self._services.patch_status(service, {"loadBalancer": {"ingress": ingress}})
        if (asked := service.spec.load_balancer_ip) and asked not in (entry.get("ip") for entry in ingress):
            scope.warn(
                "LoadBalancerIPIgnored",
                f"loadBalancerIP cannot give {balancer} the address {asked}. To use a load balancer that"
                f" has it, name that in {annotation('name')}.",
            )


def _backend(context: Context, node: Node) -> Backend | None:
    name, labels, ready = node.name, node.metadata.labels, node.ready
    if match := context.matches.get(name):
        if isinstance(server := match.server, Server):
            return Backend(name, labels, server.id, server.ipv4, match.internal_ip, ready=ready)
        if server:
            return Backend(name, labels, None, server.server_ip, match.internal_ip, ready=ready)
        return None
    if not node.server_id and not node.server_number:
        return None
    public, private = node.ipv4("ExternalIP"), node.ipv4("InternalIP")
    if node.server_number and context.setup.trusts_robot_nodes:
        return Backend(name, labels, private_ip=private, ready=ready)
    return Backend(name, labels, node.server_id, public, private, verified=False, ready=ready)


def _has_balancer(service: Service) -> bool:
    return FINALIZER in service.metadata.finalizers and not service.spec.load_balancer_class
