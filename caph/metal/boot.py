"""Reboots, and the way into the rescue system."""

from contextlib import suppress
from typing import Any

from caph import clock
from caph.api.host import ALLOW_INSTALL, REBOOT, WIPE_DISK
from caph.errors import Waiting
from caph.hetzner import ssh
from caph.hetzner.errors import RobotError
from caph.hetzner.robot import Robot, RobotServer
from caph.metal import activation
from caph.metal.record import Record, State, now
from caph.metal.visit import Pending, Visit
from caph.rescue import system
from caph.rescue.system import System

# In Robot, the name of a server that a cluster uses starts with this. Nothing else outlives a lost
# management cluster.
IN_USE = "bm-"
MOST_REBOOTS = 3
MOST_RESCUES_LOST = 2
WAIT_FOR_HOST_KEYS = 180
RECHECK_ROBOT = 300


def is_in_use(server: RobotServer) -> bool:
    return (server.server_name or "").startswith(IN_USE)


async def is_taken(visit: Visit, max_age: float | None = None) -> bool:
    """Whether another machine has the server by now, as it may if our record comes from a backup.

    With `max_age`, a shared listing of that age will do.
    """
    record = visit.record
    if record.unreleased:  # A person has consented.
        return False
    robot = await visit.robot()
    server = await (robot.server(record.server, max_age) if max_age else robot.fresh(record.server))
    if server is None or not is_in_use(server):
        return False
    named_as_ours = server.server_name == record.hostname
    if visit.has_ssh or not record.installed:
        with suppress(ssh.SSHError):
            async with visit.in_any() as (_, found):
                return not _is_own(record, found) and (not named_as_ours or _is_successor(record, found))
    return not named_as_ours


def _is_own(record: Record, found: System) -> bool:
    if found.claim and found.claim == record.claim:
        return True
    # An adopted system does not show our claim.
    if record.host_keys:
        return found.host_key in record.host_keys
    return record.installed and found.hostname.partition(".")[0] == record.hostname.partition(".")[0]


def _is_successor(record: Record, found: System) -> bool:
    """Machines with a constant hostname all give the server one name, so only their claims differ."""
    constant = record.hostname.endswith(f"-{record.server}")
    return (constant or record.installed) and found.claim not in ("", record.old_claim)


def warn_taken(visit: Visit, consequence: str) -> None:
    message = f"{visit} has gone to another machine, whose node may be running, so {consequence}."
    visit.manager.events.warning(visit.find_host() or visit.subject, "HostTaken", message)


def addresses_of(server: RobotServer) -> dict[str, Any]:
    return {"ipv4": server.server_ip, "ipv6": server.ipv6 or ""}


async def prepare(visit: Visit) -> None:
    """Find the server and make sure that it may be rebooted. Nothing is changed at Hetzner yet."""
    robot = await visit.robot()
    await visit.logins()
    # The shared listing first, so that a host that has to wait costs no requests of its own.
    if listed := await robot.server(visit.record.server, RECHECK_ROBOT):
        _check_usable(visit, listed)
    found = await robot.fresh(visit.record.server)
    if found is None:
        await visit.hold(_not_found(str(visit)))
    server = _check_usable(visit, found)
    state = State.ATTACHING if visit.needs_vswitch() else State.REGISTERING
    await visit.enter(state, **addresses_of(server), unreleased=is_in_use(server))


def _not_found(host: str) -> Waiting:
    message = f"{host} is not in the Robot account. Check spec.serverID and the Robot login."
    return Waiting("ServerNotFound", message, RECHECK_ROBOT)


def check_reachable(host: str, server: RobotServer | None) -> RobotServer:
    if server is None:
        raise _not_found(host)
    if not server.server_ip:
        message = f"{host} has no IPv4 address, which its rescue system needs. Order one in Robot."
        raise Waiting("ServerHasNoIPv4", message, RECHECK_ROBOT)
    return server


def _check_usable(visit: Visit, found: RobotServer) -> RobotServer:
    server = check_reachable(str(visit), found)
    if is_in_use(server) and not visit.host.flag(ALLOW_INSTALL):
        raise Waiting(
            "HostNotReleased",
            f"{visit} is named {server.server_name} in Robot, so a cluster has used it and never released it."
            " It may be a running node. Restore its Machine or, to go on regardless, annotate the host with"
            f" {ALLOW_INSTALL}=true.",
            RECHECK_ROBOT,
        )
    return server


async def refresh_address(visit: Visit) -> None:
    """A new network card brings a new address. The old one serves while Robot cannot be asked."""
    server = None
    with suppress(Waiting):
        server = await (await visit.robot()).fresh(visit.record.server)
    if server and server.server_ip:
        await visit.save(**addresses_of(server))


async def register(visit: Visit) -> None:
    """Boot the rescue system, and prove that what answers is this boot of it."""
    record = visit.record
    if not record.reboots:
        return await _boot_rescue(visit)
    async with visit.in_any() as (_, found):
        if await resume_if_installed(visit, found):
            return None
    if found.boot_id == record.old_boot_id:
        raise Pending("it has not gone down yet")
    if not found.is_rescue:
        raise Pending("rescue was not reached: an installed system answers instead", poll=15)
    await _prove(visit, found)
    return await visit.enter(visit.purpose, rescue=found, unproven_since=None, armed=False, unreleased=False)


async def register_again(visit: Visit, obstacle: Exception) -> None:
    if visit.record.reboots >= MOST_REBOOTS:
        message = (
            f"did not reach the rescue system in {MOST_REBOOTS} reboots: {obstacle}."
            " Ask Hetzner to check that network boot comes first in its boot order"
        )
        await activation.disarm(visit)
        await visit.fail("RescueNotReached", message, retire=True)
    await refresh_address(visit)
    await _boot_rescue(visit)


async def rescue_lost(visit: Visit, obstacle: Exception) -> None:
    """Somebody rebooted the host, or the rescue key has changed."""
    with suppress(ssh.SSHError):
        async with visit.in_any() as (_, found):
            if await resume_if_installed(visit, found):
                return
    # An installation may have finished unseen, and then its node is not ours to erase.
    if visit.record.state == State.INSTALLING or visit.record.rescues_lost >= MOST_RESCUES_LOST:
        await visit.fail("RescueLost", f"left the rescue system while we worked in it: {obstacle}")
    await visit.enter(State.REGISTERING, rescue=None, rescues_lost=visit.record.rescues_lost + 1)


async def resume_if_installed(visit: Visit, found: System) -> bool:
    """The host can be ahead of the record, if that comes from a backup or the power failed."""
    if not found.claim or found.claim != visit.record.claim:
        return False
    await activation.disarm(visit)
    # The consent to wipe is used up. Left there, it would erase the disks again at the next installation.
    await visit.hosts.annotate(visit.host, {REBOOT: None, WIPE_DISK: None})
    await visit.enter(State.ENSURE_PROVISIONED, installed=True, host_keys=[found.host_key], unreleased=False)
    return True


async def _boot_rescue(visit: Visit) -> None:
    record = visit.record
    found, refused = None, False
    try:
        async with visit.in_any() as (_, found):
            if await resume_if_installed(visit, found):
                return
    except ssh.SSHError as error:
        refused = isinstance(error, ssh.Stranger)
    # A claim has just read the server into the shared listing, unless its record comes from a backup.
    if await is_taken(visit, RECHECK_ROBOT if record.hostname else None):
        await visit.enter(State.PREPARING)
        raise Pending("it is in use now")
    if record.hostname:
        await visit.save(old_claim=found.claim if found and found.claim else record.old_claim)
        await rename(await visit.robot(), record.server, record.hostname)
    await visit.hosts.annotate(visit.host, {ALLOW_INSTALL: None})
    last_time, _keys = await activation.last_boot(visit)
    await activation.arm(visit)
    changes: dict[str, Any] = {
        "old_rescue_time": last_time,
        "old_boot_id": found and found.boot_id,
        "unproven_since": None,
    }
    if found and not record.reboots:
        async with visit.in_any() as (session, found):
            await reboot(visit, session, found, **changes)
    else:
        # A system that turns us away is alive, and can shut down cleanly.
        await reset(visit, gently=refused and not record.reboots, **changes)


async def rename(robot: Robot, number: int, name: str) -> None:
    known = robot.store.peek(number)
    if known is None or known.server_name != name:
        await robot.rename(number, name)


async def _prove(visit: Visit, found: System) -> None:
    record = visit.record
    boot_time, host_keys = await activation.last_boot(visit)
    if host_keys and boot_time != record.old_rescue_time:
        if found.host_key not in host_keys:
            raise Pending(
                f"the host key {found.host_key} is not one that Robot reports for this boot", poll=60
            )
        return
    await visit.save(unproven_since=record.unproven_since or now())
    if clock.since(visit.record.unproven_since or now()) < WAIT_FOR_HOST_KEYS:
        message = f"{visit} runs a rescue system. Waiting a few minutes for Robot to report its host keys."
        raise Waiting("WaitingForHostKeys", message, 30, passing=True)
    message = (
        f"Robot reports no host keys for this boot, so we trust the first that we saw: {found.host_key}."
    )
    visit.manager.events.warning(visit.subject, "HostKeyUnverified", message)


def _counted(visit: Visit) -> dict[str, Any]:
    return {"reboots": visit.record.reboots + 1, "rebooted_at": now()}


async def reboot(visit: Visit, session: ssh.Session, running: System, **changes: Any) -> None:
    """Reboot over SSH, which is clean and spares the account's 50 resets an hour."""
    await visit.announce(**_counted(visit) | changes | {"old_boot_id": running.boot_id})
    visit.manager.events.normal(visit.subject, "Rebooting", f"{visit} is rebooted over SSH.")
    await system.reboot(session, running.boot_id)


async def reset(visit: Visit, gently: bool = False, switch_on: bool = True, **changes: Any) -> None:
    """Reboot through Robot. It is counted beforehand, so that a lost reply does not cause a second."""
    robot, before = await visit.robot(), visit.record
    what, path = f"reset server {before.server}", f"/reset/{before.server}"
    offer = (await robot.request(what, "GET", path))["reset"]
    kind = "sw" if gently and "sw" in offer["type"] else "hw"
    if switch_on and offer.get("operating_status") == "shut off" and "power" in offer["type"]:
        kind = "power"
    changes = _counted(visit) | changes
    await visit.announce(**changes)
    try:
        await robot.request(what, "POST", path, [("type", kind)])
    except RobotError as error:
        if 400 <= error.status < 500 or error.status == 503:  # It certainly did not happen.
            pause = RECHECK_ROBOT if error.status == 409 else error.retry_after or 30
            undone = {field: getattr(before, field) for field in changes}
            await visit.hold(Waiting(error.reason, error.message, pause, passing=True), **undone)
        raise
    visit.manager.events.normal(visit.subject, "Resetting", f"{visit} is reset through Robot ({kind}).")
