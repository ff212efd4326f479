"""Creates a load balancer, and waits until Hetzner has set it up."""

from caph import clock
from caph.api.base import Json
from caph.balancer import plan
from caph.errors import Waiting
from caph.hetzner import errors
from caph.hetzner.errors import CloudError
from caph.hetzner.project import Project
from caph.hetzner.resources import LoadBalancer

# Joining the network can fail. After this long, the plan attaches the load balancer itself.
_JOINING = 30.0
_NOT_ABOUT_A_TARGET = (*errors.BUSY, *errors.OUTAGE, errors.QUOTA, "uniqueness_error")


async def create(project: Project, desired: plan.Desired, identity: Json) -> LoadBalancer:
    """`identity` has the name, the labels and the place."""
    body = identity | plan.creation(desired)
    balancer = await _send(project, body)
    network, deadline = body.get("network"), clock.now() + _JOINING
    project.load_balancers.poll_until(
        balancer.id,
        lambda lb: _has_address(lb) and bool(not network or lb.private_net or clock.now() > deadline),
        "address",
    )
    return balancer


def check_set_up(project: Project, balancer: LoadBalancer) -> None:
    """Hetzner's reply to a create shows neither addresses nor network, and we would attach it twice."""
    if not _has_address(balancer):
        project.load_balancers.poll_until(balancer.id, _has_address, "address")
    if project.load_balancers.is_awaited(balancer.id):
        message = f"Hetzner has not given {balancer} its address yet."
        raise Waiting("WaitingForAddress", message, _JOINING, passing=True)


async def _send(project: Project, body: Json) -> LoadBalancer:
    try:
        return await project.create(LoadBalancer, body)
    except CloudError as error:
        if error.code == "uniqueness_error" and error.sent:  # The next listing shows whose it is.
            raise Waiting("ResourceBusy", error.message, 0, passing=True) from None
        if not body.get("targets") or error.code in _NOT_ABOUT_A_TARGET:
            raise
    # One bad target fails the whole request. Added one by one, it fails alone.
    return await _send(project, body | {"targets": []})


def _has_address(balancer: LoadBalancer) -> bool:
    return bool(balancer.ipv4 if balancer.public_net.enabled else balancer.private_net)
