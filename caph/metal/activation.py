"""The rescue system's side in Robot: our key, the activation, and what its last boot reported."""

from caph.hetzner.errors import RobotError
from caph.hetzner.robot import tolerating
from caph.metal.record import State
from caph.metal.visit import Visit


def _path(visit: Visit) -> str:
    return f"/boot/{visit.record.server}/rescue"


async def arm(visit: Visit) -> None:
    """Have the next boot start the rescue system with our key."""
    robot, fingerprint = await visit.robot(), await _upload_key(visit)
    what, form = (
        f"activate the rescue system of {visit}",
        [("os", "linux"), ("authorized_key[]", fingerprint)],
    )
    await visit.save(armed=True)
    with tolerating("BOOT_ALREADY_ENABLED"):  # Perhaps with somebody else's key.
        await robot.request(what, "POST", _path(visit), form)
        return
    await robot.request(what, "DELETE", _path(visit))
    await robot.request(what, "POST", _path(visit), form)


async def is_armed(visit: Visit) -> bool:
    """A boot uses up the activation."""
    reply = await (await visit.robot()).request(f"read the rescue system of {visit}", "GET", _path(visit))
    return bool(reply["rescue"]["active"])


async def disarm(visit: Visit) -> None:
    """Take back an activation that no boot has used, or the host's next reboot would end in rescue."""
    if not visit.record.armed:
        return
    with tolerating("SERVER_NOT_FOUND", "BOOT_NOT_AVAILABLE"):
        if await is_armed(visit):
            what = f"deactivate the rescue system of {visit}"
            await (await visit.robot()).request(what, "DELETE", _path(visit))
    await visit.save(armed=False)


async def _upload_key(visit: Visit) -> str:
    robot, (name, key) = await visit.robot(), await visit.rescue_key()
    with tolerating("NOT_FOUND"):
        await robot.request("look up the rescue key", "GET", f"/key/{key.md5}")
        return key.md5
    if visit.purpose == State.INSPECTING:  # A cluster's machines share the key, so theirs stays.
        await visit.save(uploaded_key=key.md5)
    with tolerating("KEY_ALREADY_EXISTS"):
        await robot.request("upload the rescue key", "POST", "/key", [("name", name), ("data", key.public)])
    return key.md5


async def remove_key(visit: Visit) -> None:
    robot = await visit.robot()
    with tolerating("NOT_FOUND"):
        await robot.request("remove the rescue key", "DELETE", f"/key/{visit.record.uploaded_key}")


async def last_boot(visit: Visit) -> tuple[str | None, set[str]]:
    """When the rescue system last booted, and the host keys that it reported."""
    robot = await visit.robot()
    try:
        reply = await robot.request(f"read the last rescue of {visit}", "GET", f"{_path(visit)}/last")
    except RobotError as error:
        if error.status != 404:
            raise
        return None, set()
    keys = reply["rescue"].get("host_key") or []
    return reply["rescue"].get("boot_time"), {f"SHA256:{item['key']['fingerprint']}" for item in keys}
