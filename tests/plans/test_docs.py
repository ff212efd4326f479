"""The manual agrees with itself and with the source."""

import ast
import re
from pathlib import Path

import pytest
import yaml

from caph.api import annotations, names
from caph.api.base import API_VERSION
from caph.api.kinds import BY_NAME
from caph.sandbox.objects import manifest, merged
from caph.tools import schema

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
CONTROLLERS = ("cloud", "metal", "workload", "balancer", "rescue", "kube", "hetzner")

# A reason is any text like ServerNotFound in the controllers, unless it is given to one of these calls,
NO_REASON_CALLS = {"normal", "say", "Queue", "single", "info", "holds", "owner", "addresses", "replace"}
# or is one of these words.
NO_REASON_WORDS = """
    Accept Authorization BearerToken Limit Remaining Proxy NVMe Device True False Unknown Normal Warning
    Cluster Machine Node Service CertificateSigningRequest ExternalIP InternalIP InternalDNS Hostname
    NoSchedule ToBeDeletedByClusterAutoscaler NetworkUnavailable RouteCreated NoRouteRequired
    Approved CSRValidationSucceed APIServerPodHealthy HealthCheckSucceeded OwnerRemediated
    Running Waiting Succeeded NotPaused NodeNetwork ServiceDemand ServiceHealth WorkloadCluster WorkloadMode
"""

# A part of an object is judged as part of one of these.
SMALLEST_SPECS = {
    "HetznerCluster": {
        "hetznerSecretRef": {"key": {"hcloudToken": "hcloud"}},
        "sshKeys": {},
        "controlPlaneRegions": ["fsn1"],
        "controlPlaneLoadBalancer": {"region": "fsn1"},
    },
    "HCloudMachineTemplate": {"template": {"spec": {"type": "cpx22", "imageName": "ubuntu-24.04"}}},
    "HetznerBareMetalHost": {"serverID": 1},
}


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each relative link's file and anchor."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor


def row_keys(name):
    """The words in backticks in the first column of a page's tables."""
    cells = re.findall(r"(?m)^\|([^|]*)\|", prose(ROOT / "docs" / name))
    return {key for cell in cells for key in re.findall(r"`([^`]+)`", cell)}


def sources(*packages):
    return [file.read_text() for package in packages for file in (ROOT / "caph" / package).rglob("*.py")]


def reasons_in(node):
    if isinstance(node, ast.Constant):
        if isinstance(node.value, str) and re.fullmatch(r"(?=.*[a-z])[A-Z][A-Za-z0-9]+", node.value):
            yield node.value
    elif isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in NO_REASON_CALLS:
        return
    elif not isinstance(node, ast.Compare | ast.arg):
        for child in ast.iter_child_nodes(node):
            if child is not getattr(node, "returns", None):
                yield from reasons_in(child)


def examples():
    """The objects of our kinds in YAML blocks, and the parts of such objects: a `spec` with no kind."""
    for page in PAGES:
        for language, text in FENCE.findall(page.read_text()):
            for body in yaml.safe_load_all(text) if language == "yaml" else ():
                if "spec" in body and body.get("kind") in (None, *BY_NAME):
                    yield pytest.param(body, id=page.name)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    listed = {file for file, _ in links(ROOT / "README.md")}
    assert [page.name for page in ROOT.glob("docs/*.md") if page not in listed] == []


def test_troubleshooting_has_a_row_for_each_reason_and_no_other():
    found = {reason for source in sources(*CONTROLLERS) for reason in reasons_in(ast.parse(source))}
    found -= {*NO_REASON_WORDS.split(), *BY_NAME}
    rows = row_keys("troubleshooting.md")
    assert sorted(found - rows) == [], "give these a row, or add them to NO_REASON_WORDS"
    # A host's step that runs out of time adds this to its own reason.
    assert sorted(rows - found - {f"{reason}TimedOut" for reason in found}) == [], "these are gone"


def test_the_annotations_page_has_a_row_for_each_annotation_and_no_other():
    prefixes = {"PREFIX": names.PREFIX, "SYSELF": names.SYSELF}
    written = re.findall(r'\b(PREFIX|SYSELF) \+ "([\w.-]+)"', "".join(sources("api", *CONTROLLERS)))
    found = {prefixes[prefix] + name for prefix, name in written}
    of_services = {annotations.annotation(field) for field in annotations.Settings.model_fields}
    rows = {key for key in row_keys("annotations.md") if key.startswith(tuple(prefixes.values()))}
    assert rows == found - of_services


@pytest.mark.parametrize("body", list(examples()))
def test_an_example_would_be_accepted(body):
    if "apiVersion" in body:
        assert body["apiVersion"] == API_VERSION
        assert schema.problems(BY_NAME[body["kind"]], body) == []
    else:
        wholes = [manifest(API_VERSION, kind, "a", spec=spec) for kind, spec in SMALLEST_SPECS.items()]
        assert [] in [schema.problems(BY_NAME[whole["kind"]], merged(whole, body)) for whole in wholes]
