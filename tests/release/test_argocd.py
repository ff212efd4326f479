"""The health check, run in the Lua that ArgoCD embeds, and the example Applications."""

import os
import re

import pytest
import yaml

from caph.kube.gate import NODES_READY
from caph.sandbox import toolchain
from caph.sandbox.install import documents
from caph.sandbox.objects import manifest
from caph.sandbox.processes import output_of
from tests.release.tools import ROOT, health_of, kustomized

ARGOCD = ROOT / "config/argocd"


def holding(*conditions, generation=1):
    keys = ("type", "status", "reason")
    listed = [
        dict(zip(keys, it, strict=True), message=f"{it[2]}.", observedGeneration=1) for it in conditions
    ]
    return {"metadata": {"generation": generation}, "status": {"conditions": listed}}


async def kustomize(folder, objects, **kustomization):
    (folder / "objects.yaml").write_text(yaml.safe_dump_all(objects))
    (folder / "kustomization.yaml").write_text(
        yaml.safe_dump({"resources": ["objects.yaml"], **kustomization})
    )
    return await kustomized(folder)


def example(name):
    return yaml.safe_load((ARGOCD / "examples" / name).read_text())["spec"]


@pytest.mark.parametrize(
    ("obj", "expected"),
    [
        ({"metadata": {"generation": 1}}, "Progressing"),
        (holding(("Ready", "True", "Ready"), ("Paused", "False", "NotPaused")), "Healthy"),
        (holding(("Ready", "True", "Ready"), generation=2), "Progressing"),
        (holding(("Ready", "True", "Ready"), ("Paused", "True", "Paused"), generation=2), "Suspended"),
        (holding(("Ready", "False", "NoCNI"), (NODES_READY, "False", "NoCNI")), "Healthy"),
        (holding(("Ready", "False", "LoadBalancerLost"), (NODES_READY, "False", "NoCNI")), "Degraded"),
        (holding(("Ready", "False", "WaitingForGate")), "Progressing"),
        (holding(("Ready", "False", "Installing")), "Progressing"),
        (holding(("Ready", "False", "Inspecting")), "Progressing"),
        (holding(("Ready", "False", "KubernetesAPIError")), "Progressing"),
        (holding(("Ready", "False", "Maintenance")), "Healthy"),
        (holding(("Ready", "False", "VolumeGroupNameTaken")), "Degraded"),
        (holding(("Ready", "False", "Wrong")), "Degraded"),
    ],
)
async def test_health(obj, expected):
    assert (await health_of(obj))[0] == expected


async def test_health_shows_the_conditions_message():
    assert await health_of(holding(("Ready", "False", "ImageNotFound"))) == ("Degraded", "ImageNotFound.")


def test_health_check_names_only_reasons_that_caph_gives():
    listed = (ARGOCD / "health.lua").read_text().partition("local passing = {")[2].partition("}")[0]
    source = "".join(file.read_text() for file in (ROOT / "caph").rglob("*.py"))
    reasons = re.findall(r'"\w+"', listed)
    assert reasons
    assert [reason for reason in reasons if reason not in source] == []


async def test_component_adds_the_check_to_argocds_configuration(tmp_path):
    original = manifest("v1", "ConfigMap", "argocd-cm", {"namespace": "argocd"}, data={"url": "kept"})
    (result,) = await kustomize(tmp_path, [original], components=[os.path.relpath(ARGOCD, tmp_path)])
    assert result["metadata"]["name"] == "argocd-cm"
    assert result["data"].pop("url") == "kept"
    kinds = {"HetznerCluster", "HCloudMachine", "HetznerBareMetalMachine", "HetznerBareMetalHost"}
    assert {key.rpartition("_")[2] for key in result["data"]} == kinds
    assert set(result["data"].values()) == {(ARGOCD / "health.lua").read_text()}


@pytest.mark.parametrize("name", ["provider.yaml", "cluster.yaml"])
async def test_examples_remove_nothing_unconfirmed(release, tmp_path, name):
    objects = [
        *documents((release.folder / "infrastructure-components.yaml").read_text()),
        *await release.generate("a", "hetzner-hcloud-control-planes"),
        manifest("infrastructure.cluster.x-k8s.io/v1beta1", "HetznerBareMetalHost", "host"),
    ]
    marks = example(name)["source"]["kustomize"]["commonAnnotations"]
    synced = await kustomize(tmp_path, objects, commonAnnotations=marks)
    options = {obj["metadata"]["annotations"]["argocd.argoproj.io/sync-options"] for obj in synced}
    assert options == {"Prune=confirm,Delete=confirm"}


@pytest.mark.parametrize(("annotations", "ignored"), [("null", False), ("{}", False), (None, True)])
async def test_example_ignores_replicas_only_of_autoscaled_pools(annotations, ignored):
    annotations = annotations or '{"cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": "9"}'
    spec = example("cluster.yaml")
    (expression,) = spec["ignoreDifferences"][0]["jqPathExpressions"]
    pool = f'{{"metadata": {{"annotations": {annotations}}}, "spec": {{"replicas": 3}}}}'
    compared = await output_of(await toolchain.conda("jq==1.8.2") / "jq", f"del({expression})", stdin=pool)
    assert ("replicas" not in compared) is ignored
    assert "RespectIgnoreDifferences=true" in spec["syncPolicy"]["syncOptions"]
