"""Sorts out the objects that the API server would refuse."""

import re
from collections.abc import Iterator

from caph.api.base import GROUP, Json
from caph.api.core import Cluster, Secret
from caph.api.kinds import BY_NAME
from caph.tools import schema
from caph.tools.inventory import dig, encoded
from caph.tools.report import Level, Report, title

_CORE_KINDS = (
    "Cluster",
    "ClusterClass",
    "Machine",
    "MachineDeployment",
    "MachineDrainRule",
    "MachineHealthCheck",
    "MachinePool",
    "MachineSet",
)
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


def accepted(bodies: list[Json], report: Report) -> list[Json]:
    return [body for body in _unique(bodies, report) if _is_valid(body, report)]


def _unique(bodies: list[Json], report: Report) -> list[Json]:
    found: dict[tuple[str, str], Json] = {}
    for body in bodies:
        if found.setdefault((body["apiVersion"], title(body)), body) != body:
            report.add(Level.ERROR, body, "Duplicate", "It is defined twice, in different ways. Keep one.")
    return list(found.values())


def _is_valid(body: Json, report: Report) -> bool:
    problems = []
    if body["kind"] in BY_NAME:
        kind = BY_NAME[body["kind"]]
        fits = body["apiVersion"] == kind.api_version
        problems = schema.problems(kind, body) if fits else [f"apiVersion must be {kind.api_version}."]
    elif body["apiVersion"].startswith(GROUP) and body["kind"].lower().startswith(("hcloud", "hetzner")):
        problems = [f"Unknown kind. Ours are {', '.join(BY_NAME)}."]
    elif (body["apiVersion"], body["kind"]) == (Cluster.api_version, "Cluster"):
        problems = schema.type_problems(Cluster, body)
    elif (body["apiVersion"], body["kind"]) == (Secret.api_version, "Secret"):
        if "sops" in body:
            return False  # It is encrypted.
        problems = _fold_string_data(body) or schema.type_problems(Secret, body)
    if "cluster.x-k8s.io/" in body["apiVersion"]:
        problems += _common_problems(body)
    for problem in problems:
        report.add(Level.ERROR, body, "Invalid", problem)
    return not problems


def _common_problems(body: Json) -> Iterator[str]:
    """What we rely on also in Cluster API's kinds, whose schemas we do not have."""
    if not _NAME.fullmatch(body["metadata"]["name"]):
        yield "metadata.name: Use only a-z, 0-9, - and ., with a letter or digit at both ends."
    if body["apiVersion"].startswith("cluster.x-k8s.io/") and body["kind"] not in _CORE_KINDS:
        yield f"Unknown kind. Cluster API's are {', '.join(_CORE_KINDS)}."
    if not isinstance(dig(body, "spec.replicas"), int | None):
        yield "spec.replicas: It must be a whole number, without quotes."


def _fold_string_data(secret: Json) -> list[str]:
    plain, data = secret.pop("stringData", None) or {}, secret.get("data") or {}
    if not all(isinstance(part, dict) for part in (plain, data)):
        return ["data and stringData must map names to values."]
    if wrong := [name for name, value in plain.items() if not isinstance(value, str)]:
        return [f"stringData.{name}: It must be text. Put it in quotes." for name in wrong]
    secret["data"] = data | encoded(plain)
    return []
