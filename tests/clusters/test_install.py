"""Installing the release: with `clusterctl init`, and on the oldest Kubernetes that the manual names."""

import pytest
import yaml

from caph.api.kinds import KINDS
from caph.release.repository import VERSION
from caph.sandbox import toolchain
from caph.sandbox.apiserver import ApiServer, run_etcd
from caph.sandbox.install import CRD, install_crds
from caph.sandbox.objects import dig, manifest
from caph.tools.takeover.blockers import OLDEST_KUBERNETES
from tests.release.tools import IMAGE, VARIABLES, Release, kustomized

OLDEST = "1.31.4"
# For each of Cluster API's managers: the provider's name and type, and its folder in a repository.
PROVIDERS = {
    "core": ("cluster-api", "CoreProvider", "cluster-api"),
    "bootstrap": ("kubeadm", "BootstrapProvider", "bootstrap-kubeadm"),
    "control-plane": ("kubeadm", "ControlPlaneProvider", "control-plane-kubeadm"),
}


@pytest.fixture
async def etcd(tmp_path):
    async with run_etcd(tmp_path) as url:
        yield url


async def add_cluster_api(release):
    """Puts Cluster API's own manifests beside ours, so that clusterctl fetches nothing."""
    file, version = release.output / "clusterctl.yaml", toolchain.CLUSTER_API_VERSION
    configuration = yaml.safe_load(file.read_text())
    major, minor, _ = map(int, version[1:].split("."))
    metadata = yaml.safe_load((release.folder / "metadata.yaml").read_text())
    metadata["releaseSeries"] = [{"major": major, "minor": minor, "contract": "v1beta2"}]
    for manager, (name, type, folder) in PROVIDERS.items():
        components = release.output / folder / version / "components.yaml"
        components.parent.mkdir(parents=True)
        components.write_text(yaml.safe_dump_all(await toolchain.cluster_api_manifests(manager)))
        components.with_name("metadata.yaml").write_text(yaml.safe_dump(metadata))
        configuration["providers"].append({"name": name, "type": type, "url": str(components)})
    configuration["cert-manager"] = {"externallyProvisioned": "true", "timeout": "1m"}
    file.write_text(yaml.safe_dump(configuration))


def cert_manager_crd(kind):
    """clusterctl takes cert-manager to be there once it can create these kinds."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "cert-manager.io",
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": f"{kind.lower()}s"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    return manifest("apiextensions.k8s.io/v1", CRD, f"{kind.lower()}s.cert-manager.io", spec=spec)


async def test_clusterctl_init_installs_the_release_beside_cluster_api(tmp_path, etcd):
    release = await Release.build(tmp_path / "out")
    await add_cluster_api(release)
    async with ApiServer(tmp_path / "api", etcd) as api:
        await install_crds(api.kube, map(cert_manager_crd, ("Issuer", "Certificate")))
        await release.clusterctl("init", f"--infrastructure=hetzner:{VERSION}", KUBECONFIG=api.kubeconfig)

        deployment = await api.kube.within("caph-system").get("Deployment", "caph-controller-manager")
        assert [c["image"] for c in dig(deployment, "spec.template.spec.containers")] == [IMAGE]
        for kind in KINDS:
            assert await api.kube.find(CRD, kind.crd_name())
        binding = await api.kube.get("ValidatingAdmissionPolicyBinding", "caph-validation")
        assert await api.kube.find("ValidatingAdmissionPolicy", binding["spec"]["policyName"])
        # With no --infrastructure, clusterctl goes by what it has recorded as installed.
        generated = await release.clusterctl(
            "generate", "cluster", "demo", KUBECONFIG=api.kubeconfig, **VARIABLES
        )
        assert "kind: HetznerCluster" in generated


async def test_the_oldest_kubernetes_takes_every_manifest(tmp_path, etcd):
    """Its CEL has fewer functions, and it rates the cost of some rules higher."""
    assert tuple(map(int, OLDEST.split(".")[:2])) == OLDEST_KUBERNETES
    program = await toolchain.conda(f"kubernetes-server=={OLDEST}") / "kube-apiserver"
    async with ApiServer(tmp_path / "api", etcd, program=program) as api:
        assert (await api.kube.request("GET", "/version"))["gitVersion"] == f"v{OLDEST}"
        for obj in [*await kustomized("default"), *await kustomized("ccm")]:
            await api.kube.apply(obj)
