"""Letting go of a host: stop its node, and undo what we did in Robot."""

import re

from caph.api.host import INSPECTION
from caph.api.metal import HetznerBareMetalMachine
from caph.errors import Waiting
from caph.hetzner import ssh
from caph.hetzner.errors import RobotError
from caph.hetzner.robot import tolerating
from caph.metal import activation, boot, operations, vswitch
from caph.metal.claim import Claim
from caph.metal.record import Record, State
from caph.metal.visit import Pending, Visit

SSH_GRACE = 60


async def stop_node(claim: Claim) -> None:
    """Stop the node, then drop the mark of a used server from its name in Robot."""
    record = claim.record
    with tolerating("SERVER_NOT_FOUND"):
        # A reset is recorded before it is sent, so it may be lost.
        if record.reboots and await activation.is_armed(claim):
            raise Pending("it has not booted since it was to be reset", poll=30)
        may_run = not record.reboots and (record.installed or record.install_begun)
        # A system that we can stop over SSH has proved to be ours.
        if not (may_run and await _stop_over_ssh(claim)):
            if await boot.is_taken(claim):
                return await _stand_back(claim)
            if may_run:
                await _stop_by_rescue(claim)
        if not record.unreleased:
            name = re.sub(f"^({boot.IN_USE})+", "", record.hostname)
            await boot.rename(await claim.robot(), record.server, name)
    return await claim.finish()


async def _stand_back(visit: Visit) -> None:
    """The other machine needs the mark in Robot and the place in the vSwitch."""
    boot.warn_taken(visit, "it is freed as it is")
    await visit.enter(State.RELEASED, outcome=None)


async def _stop_over_ssh(claim: Claim) -> bool:
    if claim.record.installed and not claim.has_ssh:
        return False
    if not claim.record.installed and claim.record.rescue is None:
        return False  # The rescue system that began the installation is gone, so anything may run.
    try:
        if not claim.record.installed:
            # No node runs, unless the installation has finished and booted unseen.
            async with claim.in_rescue():
                return True
        async with claim.in_system() as (session, found):
            return await operations.release(session, found.boot_id, claim.record.vswitch)
    except ssh.SSHError:
        if claim.record.waited < SSH_GRACE:
            raise
        return False


async def _stop_by_rescue(claim: Claim) -> None:
    host = claim.find_host()
    if host and host.spec.maintenance_mode:
        message = f"{claim} is in maintenance mode, so it is not reset, and {_left_running(claim)}."
        return claim.manager.events.warning(host, "KubeletNotStopped", message)
    await activation.arm(claim)
    try:
        await boot.reset(claim, switch_on=False)
    except RobotError as error:
        if error.code == "RESET_FAILED":  # If it were counted, the node would pass for stopped.
            obstacle = Waiting(error.reason, error.message, boot.RECHECK_ROBOT, passing=True)
            await claim.hold(obstacle, reboots=0, rebooted_at=None)
        raise
    return await claim.save(armed=False)  # The activation is for the boot that is now under way.


def _left_running(claim: Claim) -> str:
    membership = claim.record.vswitch
    address = f", at the address {membership.address} that another host may now get" if membership else ""
    return f"its kubelet may still run{address}"


async def abandon(claim: Claim, obstacle: Exception) -> None:
    """The server keeps its mark in Robot, so that its next installation needs consent."""
    message = f"{claim} is freed without a complete release, and {_left_running(claim)}: {obstacle}"
    claim.manager.events.warning(claim.find_host() or claim.machine, "ReleaseIncomplete", message)
    await claim.finish()


async def tidy(visit: Visit) -> None:
    """Undo what is left of our work in Robot."""
    # From the shared listing, since this step is repeated until Robot has detached the host.
    if visit.record.hostname and await boot.is_taken(visit, boot.RECHECK_ROBOT):
        return await _stand_back(visit)
    await activation.disarm(visit)
    await vswitch.detach(visit)
    if visit.record.uploaded_key:
        if _is_any_host_booting(visit):
            raise Pending("another host may be booting with the rescue key that it uploaded", poll=60)
        await activation.remove_key(visit)
    return await visit.enter(State.RELEASED)


def _is_any_host_booting(visit: Visit) -> bool:
    records = [Record.if_readable(host, INSPECTION) for host in visit.hosts.all()]
    records += map(Record.if_readable, visit.manager.cache(HetznerBareMetalMachine).all())
    return any(record and record.state == State.REGISTERING and not record.failed for record in records)


async def leave_untidy(visit: Visit, obstacle: Exception) -> None:
    message = (
        f"{visit} is freed, but Robot may still have its rescue activation, its key or its place in the"
        f" vSwitch: {obstacle}"
    )
    visit.manager.events.warning(visit.find_host() or visit.subject, "RobotNotTidied", message)
    await visit.enter(State.RELEASED)
