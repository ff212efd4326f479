"""The state table. Every step can be repeated, and returns without waiting for the host."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from caph import clock
from caph.errors import Waiting
from caph.hetzner import ssh
from caph.metal import boot, inspection, install, release, service, vswitch
from caph.metal.disks import Refusal
from caph.metal.record import State
from caph.metal.visit import Pending, Visit
from caph.rescue.shell import WrongSystem


async def _give_up(visit: Visit, obstacle: Exception) -> None:
    step = STEPS[visit.record.state]
    if step.in_rescue and isinstance(obstacle, ssh.SSHError):
        await boot.rescue_lost(visit, obstacle)
    else:
        message = f"is still {step.doing} after {step.minutes} minutes: {obstacle}"
        await visit.fail(f"{step.reason}TimedOut", message, blame=step.in_rescue)


@dataclass(frozen=True)
class Step:
    """A host is `overdue` if it keeps us waiting `minutes` after the state began or it was rebooted."""

    # Each gets the visit. Only claims reach the states whose steps need a machine.
    run: Callable[[Any], Awaitable[None]]
    reason: str
    doing: str
    minutes: int = 10
    overdue: Callable[[Any, Exception], Awaitable[None]] = _give_up
    then: str = "the machine is given up"
    in_rescue: bool = False


_RESET = "it is reset through Robot"
_AGAIN = "its rescue system is booted again"
_FREED = "it is freed regardless"
STEPS = {
    State.PREPARING: Step(boot.prepare, "Preparing", "being looked up in Robot"),
    State.ATTACHING: Step(
        vswitch.attach, "AttachingVSwitch", "being attached to the vSwitch", then="it is still waited for"
    ),
    State.REGISTERING: Step(
        boot.register,
        "BootingRescue",
        "booting the rescue system",
        overdue=boot.register_again,
        then=f"{_RESET}, up to {boot.MOST_REBOOTS} reboots. Network boot must come first in its boot order",
    ),
    State.INSPECTING: Step(inspection.inspect, "Inspecting", "being inspected", then=_AGAIN, in_rescue=True),
    State.PRE_PROVISIONING: Step(
        install.pre_provision, "PreProvisioning", "running the pre-provision command", 30, in_rescue=True
    ),
    State.DOWNLOADING: Step(install.download, "Downloading", "downloading its image", 60, in_rescue=True),
    State.CHECKING: Step(install.check, "CheckingDisks", "being inspected", then=_AGAIN, in_rescue=True),
    State.INSTALLING: Step(install.install, "Installing", "being installed", 60, in_rescue=True),
    State.LEAVING_RESCUE: Step(
        install.leave_rescue, "LeavingRescue", "leaving the rescue system", 5, install.reset_once, _RESET
    ),
    State.BOOTING: Step(
        install.first_boot, "Booting", "booting its new system", 10, install.reset_once, _RESET
    ),
    State.ENSURE_PROVISIONED: Step(install.cloud_init, "CloudInit", "running cloud-init", 30),
    State.PROVISIONED: Step(service.serve, "Provisioned", "provisioned"),
    State.REBOOTING: Step(service.reboot, "Rebooting", "rebooting", 10, service.reset, _RESET),
    State.DEPROVISIONING: Step(release.stop_node, "Releasing", "being released", 15, release.abandon, _FREED),
    State.TIDYING: Step(
        release.tidy, "Tidying", "being tidied up in Robot", 30, release.leave_untidy, _FREED
    ),
}
ENDING = (State.DEPROVISIONING, State.TIDYING)


async def advance(visit: Visit) -> None:
    """Take one step. Returns if the host is then at rest, and otherwise raises what it waits for."""
    step = STEPS[visit.record.state]
    try:
        _check_setback(visit)
        await step.run(visit)
    except (Pending, ssh.SSHError) as obstacle:
        # A step can enter the next state before it meets the obstacle.
        step = STEPS[visit.record.state]
        if step.in_rescue and isinstance(obstacle, ssh.Stranger | WrongSystem):
            await boot.rescue_lost(visit, obstacle)
        elif _is_overdue(visit, step):
            await step.overdue(visit, obstacle)
        else:
            raise _waiting(
                visit, f": {obstacle}", obstacle.poll if isinstance(obstacle, Pending) else 2
            ) from None
    except Refusal:
        # Waiting for a person is no delay of the host's. Noting each refusal would wake us at once.
        await visit.restart_deadline(after=step.minutes * 60 / 2)
        raise
    except Waiting as obstacle:
        # Trouble with Robot or a Secret fails no host, but it must not hold up a deletion for ever.
        if visit.record.state not in ENDING or not _is_overdue(visit, step):
            raise _retried(visit, obstacle) from None
        await step.overdue(visit, obstacle)
    if not visit.record.at_rest:
        raise _waiting(visit, "", 0)


def _check_setback(visit: Visit) -> None:
    if setback := visit.record.setback:
        left = None if setback.seconds is None else setback.seconds - clock.since(setback.since)
        if left is None or left > 0:
            raise Waiting(setback.reason, setback.message, left, passing=True)


def _is_overdue(visit: Visit, step: Step) -> bool:
    return visit.record.waited > step.minutes * 60


def _retried(visit: Visit, obstacle: Waiting) -> Waiting:
    if visit.record.state in ENDING and obstacle.retry_after is None:
        obstacle.retry_after = 60
    return obstacle


def _waiting(visit: Visit, detail: str, poll: float) -> Waiting:
    step, since = STEPS[visit.record.state], visit.record.since.partition(".")[0].removesuffix("Z")
    message = f"{visit} is {step.doing} since {since}Z{detail}. After {step.minutes} minutes {step.then}."
    return Waiting(step.reason, message, poll, passing=True)
