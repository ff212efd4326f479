"""A host that is in service, where all that is left to do is the reboot annotation."""

from contextlib import suppress

from caph.api.host import REBOOT
from caph.hetzner import ssh
from caph.metal import boot
from caph.metal.claim import Claim
from caph.metal.record import State
from caph.metal.visit import Pending


async def serve(claim: Claim) -> None:
    """At rest this asks nothing of Robot or the host."""
    if REBOOT in claim.host.metadata.annotations:
        await boot.refresh_address(claim)
        await claim.enter(State.REBOOTING, reboot_request=None)


async def reboot(claim: Claim) -> None:
    """Over SSH if the host answers. A new value of the annotation meanwhile asks for a reset."""
    record, request = claim.record, claim.host.metadata.annotations.get(REBOOT)
    if request is None:
        return await claim.enter(State.PROVISIONED)
    if not record.reboots and claim.has_ssh:
        with suppress(ssh.SSHError):
            async with claim.in_system() as (session, found):
                return await boot.reboot(claim, session, found, reboot_request=request)
    if request != record.reboot_request:
        await reset(claim)
    elif record.old_boot_id:
        async with claim.in_system() as (_, found):
            if found.boot_id == record.old_boot_id:
                raise Pending("it has not gone down yet")
    await claim.hosts.annotate(claim.host, {REBOOT: None})
    return await claim.enter(State.PROVISIONED)


async def reset(claim: Claim, _obstacle: Exception | None = None) -> None:
    """The last resort, so there is no boot to watch for. A node that stays away is for the health check."""
    request = claim.host.metadata.annotations.get(REBOOT)
    if await boot.is_taken(claim):
        boot.warn_taken(claim, "it is not reset")
        await claim.save(old_boot_id=None, reboot_request=request)
    else:
        await boot.reset(claim, old_boot_id=None, reboot_request=request)
