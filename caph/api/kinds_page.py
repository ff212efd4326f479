"""The reference page of our kinds, written from the schemas that their CRDs have."""

import json
from collections.abc import Iterator

from caph.api import crd, policy
from caph.api.base import API_VERSION, Json, Resource
from caph.api.kinds import KINDS
from caph.api.markdown import table

_PAGE = """\
<!-- Written by `caph generate`. Change the models in caph/api instead. -->

# API reference

All kinds are namespaced and have the `apiVersion` `{version}`.
`kubectl explain hetznercluster.spec` shows the same descriptions, and every detail of `status`.
[Annotations](annotations.md) and the [reasons of conditions](troubleshooting.md) have pages of their own.

{kinds}

A template's `spec.template.spec` is the `spec` of the kind that it makes, and `spec.template.metadata` takes
labels and annotations. Below, a required field is needed only if its parent is there.

{sections}

## Admission policy

The ValidatingAdmissionPolicy `{policy}` adds these rules. The first holds for cluster and machine
templates, and the others for a new HetznerCluster.

{policy_rules}
"""


def render() -> str:
    tables = _Tables()
    return _PAGE.format(
        version=API_VERSION,
        kinds=table(("Kind", "Short name", "Meaning"), map(_summary, KINDS)),
        sections="\n\n".join(tables.section(kind) for kind in KINDS if not _is_template(kind)),
        policy=policy.NAME,
        policy_rules=_bullets([check["message"] for check in policy.manifests()[0]["spec"]["validations"]]),
    )


def _is_template(kind: type[Resource]) -> bool:
    return kind.__name__.endswith("Template")


def _summary(kind: type[Resource]) -> tuple[str, str, str]:
    link = f"[{kind.__name__}](#{kind.__name__.removesuffix('Template').lower()})"
    return link, f"`{kind.short_name}`", crd.schema(kind)["description"]


class _Tables:
    """A block of fields that several kinds have is listed where it first appears."""

    def __init__(self) -> None:
        self._first_places: dict[str, str] = {}

    def section(self, kind: type[Resource]) -> str:
        name, root = kind.__name__, crd.schema(kind)
        spec, status = root["properties"]["spec"], root["properties"]["status"]
        rules = [*_rules(root), *_rules(spec)]
        parts = [
            f"## {name}",
            table(("Field of `spec`", "Type", "Default", "Meaning"), self._rows(name, spec, "")),
            f"Further rules:\n\n{_bullets(rules)}" if rules else "",
            f"`status` has {', '.join(f'`{field}`' for field in status['properties'])}.",
        ]
        return "\n\n".join(filter(None, parts))

    def _rows(self, kind: str, parent: Json, prefix: str) -> Iterator[tuple[str, ...]]:
        for name, field in parent["properties"].items():
            path, block = prefix + name, field.get("items", field)
            first = self._first_place(kind, path, block)
            meaning = field.get("description") or block.get("description", "")
            if f"{name} is immutable" in _messages(parent):
                meaning += " Immutable."
            if first:
                meaning += f" As {first}."
            elif rules := _rules(block):
                meaning += f" Rules: {'; '.join(rules)}."
            yield f"`{path}`", _type(field), _default(parent, name), meaning
            if "properties" in block and not first:
                yield from self._rows(kind, block, f"{path}[]." if "items" in field else f"{path}.")

    def _first_place(self, kind: str, path: str, block: Json) -> str | None:
        """Where the same fields have been listed, if they have."""
        if "properties" not in block:
            return None
        here = f"`{path}` of a [{kind}](#{kind.lower()})"
        first = self._first_places.setdefault(json.dumps(block["properties"]), here)
        return None if first == here else first


def _messages(node: Json) -> list[str]:
    return [check["message"] for check in node.get("x-kubernetes-validations", [])]


def _rules(node: Json) -> list[str]:
    """Without those that the row of a field tells."""
    told = {f"{name} is immutable" for name in node.get("properties", {})}
    return [message.replace("*", r"\*") for message in _messages(node) if message not in told]


def _type(field: Json) -> str:
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"] if value != "")
    name = field["type"]
    if "items" in field:
        name = f"list of {_type(field['items'])}"
    elif "additionalProperties" in field:
        name = "map"
    if "maximum" in field:
        return f"{field['minimum']} to {field['maximum']}"
    if "minimum" in field:
        return f"{field['minimum']} or more"
    return f"{name}, at most {field['maxItems']}" if "maxItems" in field else name


def _default(parent: Json, name: str) -> str:
    if name in parent.get("required", ()):
        return "required"
    default = parent["properties"][name].get("default")
    return "" if default is None else "`" + json.dumps(default).strip('"') + "`"


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {line}." for line in lines)
