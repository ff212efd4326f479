"""What the bare-metal tests share."""

import contextlib
import json

import pytest

from caph.sandbox.objects import merged
from caph.sandbox.robot import Disk, installed_system
from tests.harness import ApiError, Handle, eventually

# At this speed a reboot's ten minutes of patience are 60 s, which a busy machine never uses up.
usual_speed = pytest.mark.world(speed=10)

RECORD = "caph.cluster.x-k8s.io/provisioning"
PERMANENT_ERROR = "capi.syself.com/permanent-error"
REBOOT = "capi.syself.com/reboot"
WIPE_DISK = "capi.syself.com/wipe-disk"
ALLOW_INSTALL = "caph.cluster.x-k8s.io/allow-install"
HARDWARE = "caph.cluster.x-k8s.io/hardware"
PAUSED = "cluster.x-k8s.io/paused"
REMEDIATE = "cluster.x-k8s.io/remediate-machine"

# An image command that makes a bootable disk for the simulator, with the bootstrap data as its seed.
IMAGE_COMMAND = """#!/bin/bash
set -e
seed=var/lib/cloud/seed/nocloud-net
mkdir -p "new/$seed" new/root/.ssh
cp "$2" "new/$seed/user-data"
echo "local-hostname: $3" >"new/$seed/meta-data"
cp /root/.ssh/authorized_keys new/root/.ssh/
if ! curl -fsS -o "/dev/$4" "$1"; then
  echo "{\\"message\\": \\"no image at $1\\"}" >/root/output.json
  exit 3
fi
tar -rf "/dev/$4" -C new .
echo IMAGE_URL_DONE
"""


def running_disk(world, hostname="old-system"):
    """A disk with a system that accepts our key."""
    return Disk().with_system(installed_system(world.hetzner.public_key, hostname))


async def annotations(handle):
    return await handle.field("metadata.annotations", {})


async def annotated(handle, name):
    """The annotation's value, once it is there."""
    obj = await handle.wait(lambda obj: name in obj["metadata"].get("annotations", {}))
    return obj["metadata"]["annotations"][name]


async def record(machine):
    return json.loads((await annotations(machine))[RECORD])


async def blocked(handle, reason, says=""):
    """The message of the Ready condition, once it is False for that reason."""
    __tracebackhide__ = True
    return (await handle.condition("Ready", False, reason, says))["message"]


def activity(server):
    """All that we have done to a host."""
    return {"installs": server.installs, "reboots": server.reboots, "resets": list(server.resets)}


# A blank host is reset into rescue, installed, and rebooted over SSH.
ONE_INSTALL = {"installs": 1, "reboots": 1, "resets": ["hw"]}
UNTOUCHED = {"installs": 0, "reboots": 0, "resets": []}


async def mark_unhealthy(machine, **conditions):
    """Play the health check: set the Machine's conditions, by default HealthCheckSucceeded=False."""
    common = {"reason": "Checked", "message": "", "lastTransitionTime": "2027-01-01T00:00:00Z"}
    found = {"HealthCheckSucceeded": False, **conditions}
    await machine.owner.patch_status(
        {"conditions": [{"type": name, "status": str(holds), **common} for name, holds in found.items()]}
    )


async def backdate(holder, annotation=RECORD):
    """Put the present step past any deadline. Unlike a fast clock, this does not hurry the other steps."""

    async def attempt():
        obj = await holder.get()
        stored = json.loads(obj["metadata"]["annotations"][annotation])
        stored |= dict.fromkeys(
            stored.keys() & {"since", "rebootedAt", "unprovenSince", "countedFrom"}, "2020-01-01T00:00:00Z"
        )
        guard = {"resourceVersion": obj["metadata"]["resourceVersion"]}
        with contextlib.suppress(ApiError):
            return await holder.patch({"metadata": guard | {"annotations": {annotation: json.dumps(stored)}}})

    await eventually(attempt)


async def recreate(handle, changes=None):
    """Put the object back as a move does: with a new UID and no status."""
    obj = await handle.get()
    await Handle.delete(handle, wait=False)
    if await handle.exists():
        await handle.patch({"metadata": {"finalizers": None}})
    kept = {
        name: obj["metadata"][name]
        for name in ("name", "labels", "annotations", "ownerReferences")
        if name in obj["metadata"]
    }
    await handle.kube.create(merged(obj | {"metadata": kept}, {"status": None, **(changes or {})}))


def killer(world):
    """A callback for a fault, and the list of its strikes. The controller never hears of that step."""
    kills = []

    async def kill(step):
        kills.append(step)
        await world.controller.kill()

    return kill, kills


async def revive(world, kills, count):
    """Start the controller again after each of so many kills."""
    for done in range(count):
        await eventually(lambda done=done: len(kills) > done)
        await world.controller.exited()
        await world.controller.start(wait=False)
