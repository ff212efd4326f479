"""The steps from a proven rescue system to a configured node."""

from caph.api.host import IGNORE_CHECK_DISK, REBOOT, WIPE_DISK
from caph.errors import Waiting
from caph.hetzner import ssh
from caph.kube import machines
from caph.metal import boot, inspection, operations, written
from caph.metal.claim import Claim
from caph.metal.disks import DiskPlan, plan_disks
from caph.metal.record import Membership, State, entering, now
from caph.metal.visit import Pending
from caph.rescue import commands, jobs, system
from caph.rescue.jobs import Job, Progress
from caph.rescue.shell import WrongSystem
from caph.rescue.system import Rescue

MOST_INSTALLS = 3


async def _finished(claim: Claim, job: Job) -> Progress:
    async with claim.in_rescue() as rescue:
        progress = await jobs.ensure(rescue, job)
    if progress.just_started:  # We may have been away since the state began.
        await claim.restart_deadline(after=60)
    return _ended(progress)


def _ended(progress: Progress) -> Progress:
    if progress.state == "running":
        raise Pending(f"its log is {progress.log} in the rescue system")
    return progress


async def pre_provision(claim: Claim) -> None:
    if program := claim.shop.pre_provision_command:
        progress = await _finished(claim, commands.pre_provision_job(program))
        if progress.state == "failed":
            await claim.fail("PreProvisionFailed", f"was rejected: {progress.failure()}", retire=True)
    spec = claim.machine.spec.install_image
    downloads = spec.image.url and not spec.image_url_command
    await claim.enter(State.DOWNLOADING if downloads else State.CHECKING)


async def download(claim: Claim) -> None:
    """Tried for as long as the machine exists, since no disk is touched yet."""
    tries = claim.record.downloads + 1
    image = claim.machine.spec.install_image.image
    progress = await _finished(claim, operations.download_job(f"download-{tries}", image))
    if progress.state == "failed":
        message = (
            f"{claim} cannot get the image {image.name}: {progress.failure()}."
            " No disk was written. Check installImage.image.url. This is retried."
        )
        obstacle = Waiting("ImageDownloadFailed", message, min(30 * tries, 600))
        await claim.hold(obstacle, downloads=tries, since=now())
    await claim.enter(State.CHECKING)


async def check(claim: Claim) -> None:
    """Inspect, plan and start the installation in one session, so that device names cannot change between."""
    spec = claim.machine.spec.install_image
    # Hints decide what is erased, so they do not come from a cache that may be behind.
    host = await claim.hosts.read_live(claim.host.key) or claim.host
    hints, wipe = host.spec.root_device_hints, host.metadata.annotations.get(WIPE_DISK)
    async with claim.in_rescue() as rescue:
        facts = await operations.inspect(rescue, spec)
        await inspection.note_hardware(claim, facts)
        plan = plan_disks(spec, hints, facts, wipe or "", written.ours(host, claim.record))
        operations.require_image(spec, facts)
        order = await _order(claim)
        await _check_health(claim, rescue, plan)
        ruled = [disk.wwn for disk in plan.disks] if hints and hints.rule else []
        await claim.announce(**entering(State.INSTALLING), wipe=wipe, install_begun=True, ruled_disks=ruled)
        erased = ", ".join(dict.fromkeys(map(str, plan.disks + plan.wiped)))
        claim.manager.events.normal(claim.machine, "Installing", f"{claim} is installed. Erasing {erased}.")
        await jobs.ensure(rescue, operations.install_job(_job_name(claim), order, plan))


async def _order(claim: Claim) -> operations.Order:
    spec = claim.machine.spec.install_image
    return operations.Order(
        spec,
        hostname=claim.record.hostname,
        public_key=(await claim.system_key()).key.public,
        bootstrap=await _bootstrap(claim),
        program=commands.image_command(spec.image_url_command) if spec.image_url_command else b"",
        claim=claim.record.claim,
        vswitch=claim.record.vswitch,
    )


async def _bootstrap(claim: Claim) -> bytes:
    return await machines.bootstrap_data(claim.manager, machines.owners(claim.manager, claim.machine).machine)


async def _check_health(claim: Claim, rescue: Rescue, plan: DiskPlan) -> None:
    if not (faults := "; ".join(await operations.disk_faults(rescue, plan.disks))):
        return
    if not (claim.machine.spec.skip_check_disk or IGNORE_CHECK_DISK in claim.host.metadata.annotations):
        message = f"has a bad disk: {faults}. Have it replaced, or annotate the host with {IGNORE_CHECK_DISK}"
        await claim.fail("DiskUnhealthy", message, retire=True)
    claim.manager.events.warning(claim.machine, "DiskUnhealthy", f"{claim} is installed although {faults}.")


def _job_name(claim: Claim) -> str:
    return f"install-{claim.record.installs + 1}"


async def install(claim: Claim) -> None:
    async with claim.in_rescue() as rescue:
        progress = _ended(await jobs.progress(rescue, _job_name(claim)))
        if progress.state != "new":
            await written.note(claim, rescue)
    if progress.state == "new":  # We stopped between the record and the start.
        await claim.enter(State.CHECKING)
    elif progress.state == "failed":
        await _install_failed(claim, progress)
    else:
        wiped = claim.host.metadata.annotations.get(WIPE_DISK) == claim.record.wipe
        await claim.hosts.annotate(claim.host, dict.fromkeys([REBOOT, WIPE_DISK] if wiped else [REBOOT]))
        host_keys = [word for word in progress.result.split() if word.startswith("SHA256:")] or None
        vswitch = _membership(claim, progress)
        await claim.enter(State.LEAVING_RESCUE, installed=True, host_keys=host_keys, vswitch=vswitch)


def _membership(claim: Claim, progress: Progress) -> Membership | None:
    """We write nothing into an image command's system, so the command must say that it has."""
    membership, command = claim.record.vswitch, claim.machine.spec.install_image.image_url_command
    if not (membership and command) or commands.VSWITCH_DONE in progress.result:
        return membership
    message = (
        f"{claim} has no private address, since {command} did not print {commands.VSWITCH_DONE}."
        " Have it set up the interface from the CAPH_VSWITCH variables, and replace the Machine."
    )
    claim.manager.events.warning(claim.machine, "VSwitchNotConfigured", message)
    return membership.model_copy(update={"configured": False})


async def _install_failed(claim: Claim, progress: Progress) -> None:
    cause = commands.failure(progress, claim.machine.spec.install_image.image.url, await _bootstrap(claim))
    tries = claim.record.installs + 1
    if tries >= MOST_INSTALLS:
        await claim.fail("InstallFailed", f"could not be installed in {tries} tries: {cause}")
    claim.manager.events.warning(claim.machine, "InstallRetried", f"{claim} is installed again: {cause}.")
    await claim.enter(State.CHECKING, installs=tries)


async def leave_rescue(claim: Claim) -> None:
    assert claim.record.rescue
    try:
        async with claim.in_rescue() as rescue:
            if claim.record.reboots:
                await system.reboot(rescue.session, rescue.boot_id)  # Does nothing if the first got through.
            else:
                await boot.reboot(claim, rescue.session, claim.record.rescue)
    except ssh.SSHError as error:
        if not claim.record.reboots and not isinstance(error, ssh.Stranger):
            raise
        return await claim.enter(State.BOOTING if claim.has_ssh else State.PROVISIONED, rescue=None)
    raise Pending("the rescue system still answers")


async def first_boot(claim: Claim) -> None:
    async with claim.in_system():
        await claim.enter(State.ENSURE_PROVISIONED)


async def reset_once(claim: Claim, obstacle: Exception) -> None:
    """A shutdown or a boot can hang. A system that answers is not helped by a reset, and may be a node."""
    allowed = 2 if claim.record.state == State.LEAVING_RESCUE else 1
    if claim.record.reboots >= allowed or isinstance(obstacle, ssh.Stranger | WrongSystem):
        message = f"did not boot the system that we installed: {obstacle}. Check its boot order and sshSpec"
        await claim.fail("FirstBootFailed", message)
    if await boot.is_taken(claim):
        await claim.fail("HostTaken", "has gone to another machine, so it is not reset", blame=False)
    await boot.reset(claim)


async def cloud_init(claim: Claim) -> None:
    async with claim.in_system() as (session, found):
        status = await operations.cloud_init_status(session)
    if status == "running":
        raise Pending("its log is /var/log/cloud-init-output.log on the host")
    if status == "error":
        message = "failed in cloud-init. See /var/log/cloud-init-output.log on the host"
        await claim.fail("CloudInitFailed", message, blame=False)
    # An image command may have delivered the bootstrap data some other way.
    if status != "done" and not claim.machine.spec.install_image.image_url_command:
        message = f"cannot use its bootstrap data: cloud-init is {status}. Install it in postInstallScript"
        await claim.fail("CloudInitFailed", message, blame=False)
    await claim.enter(State.PROVISIONED, host_keys=claim.record.host_keys or [found.host_key])
    claim.manager.events.normal(claim.machine, "Provisioned", f"{claim} is provisioned.")
