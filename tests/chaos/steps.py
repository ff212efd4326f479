"""Names for requests and SSH commands that are the same in every life, whatever its IDs and addresses."""

import re

from caph.sandbox.objects import dig

_COLLECTIONS = ("servers", "load_balancers", "networks", "placement_groups", "firewalls", "primary_ips")
# What tells one write from another to the same path.
_SUBJECTS = ("name", "server.id", "type", "destination", "listen_port")


class Names:
    """A read is named along with the last write to the same thing, since other code waits for each."""

    def __init__(self, project):
        self._project = project
        self._known = {}
        self._last_write = {}
        self._commands = [""]

    def cloud(self, request):
        for collection in _COLLECTIONS:
            for id, resource in getattr(self._project, collection).items():
                self._known.setdefault(str(id), resource.name)
        path = "/".join(self._name(part) for part in request.path.split("/"))
        if path == "/actions":
            actions = self._project.actions.by_id
            first = actions[min(map(int, request.query["id"]))]
            return f"GET /actions of {first.command} on {self._name(first.resources[0].id)}"
        subject = next(filter(None, (dig(request.body, field) for field in _SUBJECTS)), "")
        return self._in_context(request.method, path, self._name(subject))

    def robot(self, request):
        path = re.sub(r"/[\d:a-f]*\d[\d:a-f]*(?=/|$)", "/N", request.path)
        return self._in_context(request.method, path, "")

    def ssh(self, command):
        """By the system that runs it, and the files and facts that it mentions."""
        text = command.stdin.decode(errors="replace") if command.line == "bash -s" else command.line
        files = re.findall(r"/root/caph/([\w./-]+)", text)[-1:]
        facts = dict.fromkeys(re.findall(r"\bfact (\w+)", text))
        name = " ".join([command.system, *files, ",".join(facts)]).strip()
        if name != self._commands[-1]:
            self._commands.append(name)
        # A job's progress is read both before and after its start.
        return f"{name} again" if self._commands.count(name) > 1 and files else name

    def _name(self, part):
        """Less any part that is made from a UID."""
        return re.sub(r"(?<![a-z])(?=[a-z]*\d)[0-9a-f]{5,}\b", "X", self._known.get(str(part), str(part)))

    def _in_context(self, method, path, subject):
        thing = tuple(path.split("/")[:3])
        if method != "GET":
            self._last_write[thing] = path.rpartition("/")[2] if "/actions/" in path else method
        elif thing in self._last_write:
            subject = f"after {self._last_write[thing]}"
        return f"{method} {path} {subject}".strip()
