"""Turns a model into a CustomResourceDefinition."""

from typing import Any

from caph.api.base import GROUP, Column, Json, Resource

_LABELS = {
    "cluster.x-k8s.io/v1beta2": "v1beta1",
    "cluster.x-k8s.io/provider": "infrastructure-hetzner",
    # `clusterctl move` skips CRDs without it, and only `clusterctl init` would add it.
    "clusterctl.cluster.x-k8s.io": "",
}
_AGE = Column("Age", ".metadata.creationTimestamp", "date")


def definition(kind: type[Resource]) -> Json:
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.crd_name(), "labels": _LABELS | kind.crd_labels},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": kind.__name__,
                "listKind": f"{kind.__name__}List",
                "plural": kind.plural(),
                "singular": kind.__name__.lower(),
                "shortNames": [kind.short_name],
                "categories": ["cluster-api"],
            },
            "conversion": {"strategy": "None"},
            "versions": [
                {
                    "name": "v1beta1",
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}} if "status" in kind.model_fields else {},
                    "additionalPrinterColumns": [_column(c) for c in (*kind.columns, _AGE)],
                    "schema": {"openAPIV3Schema": schema(kind)},
                }
            ],
        },
    }


def schema(kind: type[Resource]) -> Json:
    source = kind.model_json_schema(by_alias=True)
    # A template's immutability is the admission policy's job: only that can waive it for dry runs.
    root = _Structural(source.pop("$defs"), not kind.__name__.endswith("Template")).convert(source)
    root["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }
    return root


def _column(column: Column) -> Json:
    wide = {"priority": 1} if column.wide else {}
    return {"name": column.name, "type": column.type, "jsonPath": column.path, **wide}


class _Structural:
    """Rewrites JSON Schema into the subset that Kubernetes calls structural."""

    def __init__(self, definitions: Json, transition_rules: bool) -> None:
        self._definitions = definitions
        self._transition_rules = transition_rules

    def convert(self, source: Json) -> Json:
        node = self._inline(source)
        node.pop("title", None)
        if node.get("default") is None:
            node.pop("default", None)
        if "description" in node:
            node["description"] = " ".join(node["description"].split())
        if "const" in node:
            node["enum"] = [node.pop("const")]
        if node.get("type") == "integer":
            node["format"] = "int64"
        self._convert_children(node)
        if checks := node.pop("x-kubernetes-validations", None):
            kept = [c for c in checks if self._transition_rules or "oldSelf" not in c["rule"]]
            node |= {"x-kubernetes-validations": kept} if kept else {}
        return node

    def _convert_children(self, node: Json) -> None:
        if "properties" in node:
            node["properties"] = {name: self.convert(field) for name, field in node["properties"].items()}
        if "items" in node:
            node["items"] = self.convert(node["items"])
        values: Any = node.pop("additionalProperties", None)
        if values is True:
            node["x-kubernetes-preserve-unknown-fields"] = True
        elif values:
            node["additionalProperties"] = self.convert(values)

    def _inline(self, source: Json) -> Json:
        node = dict(source)
        if choices := node.pop("anyOf", None):
            (only,) = (choice for choice in choices if choice != {"type": "null"})
            return self._inline(only | node)
        if reference := node.pop("$ref", None):
            return self._inline(self._definitions[reference.rpartition("/")[2]] | node)
        return node
