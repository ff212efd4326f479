"""Watches a life, and says which invariants it broke."""

import asyncio
import contextlib
import json
import re
from collections import Counter

import aiohttp

from tests.harness import condition, dig

OUR_KINDS = ("HetznerCluster", "HCloudMachine", "HetznerBareMetalMachine", "HetznerBareMetalHost")
OUR_SPEC_FIELDS = ("providerID", "controlPlaneEndpoint", "consumerRef")
REMEDIATE = "cluster.x-k8s.io/remediate-machine"
BOOTSTRAP_SECRET = "bootstrap-marker"
# All that one life may ever create. A second of anything counts, even if the first is gone by then.
NEEDED = {"servers": 2, "load_balancers": 2, "networks": 1, "placement_groups": 1, "firewalls": 1}
# A replica that has lost its Lease is right to say so.
_OUR_ERROR = re.compile(r'"ERROR", "logger": "(asyncio|caph\.(?!kube\.lease))')


class Witness:
    """Keeps every version of every object, since a condition that was overwritten was still shown."""

    def __init__(self, life):
        self._life, self._world = life, life.world
        self._versions = []
        self._watches = []
        self._theirs = self._in_project()
        self._made = set()
        self._secrets = {
            "the Cloud token": self._world.project.token,
            "the Robot password": self._world.account.password,
            "the SSH key": self._world.hetzner.private_key.splitlines()[3],
            "the bootstrap data": BOOTSTRAP_SECRET,
        }
        life.host.quirks.echoes = " ".join(self._secrets.values())
        self._world.project.faults.arm("POST *", self._note_creations, count=None)

    def watch(self, kube, *kinds):
        self._watches += [asyncio.create_task(self._follow(kube, kind)) for kind in kinds]

    async def stop(self):
        for watch in self._watches:
            watch.cancel()
        for watch in self._watches:
            with contextlib.suppress(asyncio.CancelledError):
                await watch

    def violations(self):
        """What must not happen at any time, so it is judged also if the life got stuck."""
        found = {
            "duplicated": self._duplicates(),
            "harmed": self._life.neighbours.harmed(),
            "host": self._host_abuse(),
            "given up": self._false_alarms(),
            "spec changed": self._spec_changes(),
            "secret shown": self._secrets_shown(),
            "logged": self._errors(),
        }
        return [f"{kind}: {each}" for kind, all in found.items() for each in dict.fromkeys(all)]

    async def _follow(self, kube, kind):
        while True:
            # The API server may be restarted on purpose.
            with contextlib.suppress(aiohttp.ClientError):
                async for event in kube.watch(kind):
                    self._versions.append(event["object"])
            await asyncio.sleep(0.5)

    def _in_project(self):
        project = self._world.project
        return {(kind, str(each)) for kind in NEEDED for each in getattr(project, kind).values()}

    async def _note_creations(self, _fault, _request, serve):
        try:
            return await serve()
        finally:
            self._made |= self._in_project() - self._theirs

    def _duplicates(self):
        for kind in Counter(kind for kind, _ in self._made) - Counter(NEEDED):
            yield ", ".join(sorted(name for each, name in self._made if each == kind))

    def _host_abuse(self):
        host = self._life.host
        if host.installs > 1:
            yield f"installed {host.installs} times"
        if host.boots.count("installed") > 1:
            yield f"its node was restarted, in the boots {host.boots}"

    def _of(self, *kinds):
        return [obj for obj in self._versions if obj["kind"] in kinds]

    def _false_alarms(self):
        """One passing fault is no reason to replace a machine, or to call a working object unready."""
        for machine in self._of("Machine"):
            if REMEDIATE in dig(machine, "metadata.annotations", {}):
                yield f"Machine {machine['metadata']['name']} was marked for replacement"
        were_ready = set()
        for obj in self._of("HCloudMachine", "HetznerBareMetalMachine", "HetznerCluster"):
            name, ready = f"{obj['kind']} {obj['metadata']['name']}", condition(obj, "Ready")
            if ready.get("status") == "True":
                were_ready.add(name)
            elif name in were_ready and not _is_unready_on_purpose(obj):
                yield f"{name} turned unready: {ready}"

    def _spec_changes(self):
        first = {}
        for obj in self._of(*OUR_KINDS):
            spec = {field: value for field, value in obj["spec"].items() if field not in OUR_SPEC_FIELDS}
            if first.setdefault(obj["metadata"]["uid"], spec) != spec:
                yield f"{obj['kind']} {obj['metadata']['name']} now has {spec}"

    def _secrets_shown(self):
        host = self._life.host
        rescue = {"the rescue password": host.last_rescue.password} if host.last_rescue else {}
        places = {
            "the log": self._log(),
            "an object or event": json.dumps(self._versions),
            "a command line": "\n".join(command.line for command in host.commands + host.calls),
        }
        for name, secret in (self._secrets | rescue).items():
            yield from (f"{name} in {place}" for place, text in places.items() if secret in text)

    def _log(self):
        return "".join(controller.log for controller in self._world.controllers)

    def _errors(self):
        """A failure at Hetzner is expected, and becomes a condition. An exception of ours is not."""
        return [line for line in self._log().splitlines() if _OUR_ERROR.search(line)]


def _is_unready_on_purpose(obj):
    """It is being deleted, or it is a cluster whose first Nodes are still coming up."""
    return (
        dig(obj, "metadata.deletionTimestamp") or condition(obj, "FirstNodesReady").get("status") == "False"
    )
