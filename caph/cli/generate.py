"""`caph generate`: writes the files that are derived from the source."""

import argparse
from pathlib import Path

import yaml

from caph.api import annotations_page, crd, kinds_page, policy
from caph.api.base import Json
from caph.api.kinds import KINDS
from caph.release.templates import render_templates

_HEADER = "# Written by `caph generate`. Change the source in caph/api instead.\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", type=Path, default=Path(), help="the folder to write below (default: .)")


def main(arguments: argparse.Namespace) -> int:
    for name, text in files().items():
        path = arguments.output / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return 0


def files() -> dict[str, str]:
    crds = {f"crds/{kind.plural()}.yaml": _yaml(crd.definition(kind)) for kind in KINDS}
    templates = {f"templates/{name}": text for name, text in render_templates().items()}
    return {
        **crds,
        "crds/kustomization.yaml": _kustomization([Path(name).name for name in crds]),
        "config/policy/policy.yaml": _yaml(*policy.manifests()),
        "config/policy/kustomization.yaml": _kustomization(["policy.yaml"]),
        "docs/api.md": kinds_page.render(),
        "docs/service-annotations.md": annotations_page.render(),
        **templates,
    }


def _kustomization(resources: list[str]) -> str:
    return _yaml(
        {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": resources}
    )


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _yaml(*documents: Json) -> str:
    return _HEADER + yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=110)
