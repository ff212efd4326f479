"""Reads user data for kubeadm, Talos or a k3s agent. Nothing in it is run."""

import json
import re
from urllib.parse import urlsplit
from urllib.request import urlopen

import yaml
from jinja2.sandbox import SandboxedEnvironment

from caph.sandbox.bootstrap import API_PORT, Bootstrap, Founding, settings
from caph.sandbox.install import documents
from caph.sandbox.kube import Object
from caph.sandbox.objects import decode, dig, manifest, secret
from caph.sandbox.pki import KeyPair
from caph.sandbox.toolchain import KUBERNETES_VERSION

KUBEADM_FILES = ("/run/kubeadm/kubeadm.yaml", "/run/kubeadm/kubeadm-join-config.yaml", "/etc/kubeadm.yml")
K3S_FILE = "/etc/rancher/k3s/config.yaml"
KNOWN_CNIS = re.compile(r"cilium|calico|canal|flannel|antrea|kube-router|\bcni\b")
JINJA_HEADER = "## template: jinja"


def parse(user_data: str, hostname: str) -> Bootstrap | None:
    """None for user data that starts no node."""
    if user_data.startswith(("#cloud-config", JINJA_HEADER)):
        files, script = _cloud_init(user_data, hostname)
    elif user_data.startswith("{"):
        files, script = _ignition(user_data)
    elif re.search(r"(?m)^version: v1alpha1\b", user_data):
        return _talos(next(part for part in documents(user_data) if "machine" in part), hostname)
    else:
        return None
    if K3S_FILE in files:
        return _k3s_agent(yaml.safe_load(files[K3S_FILE]), hostname)
    return _kubeadm(files, script, hostname)


def _cloud_init(user_data: str, hostname: str) -> tuple[dict[str, str], str]:
    """The files that it writes, and the commands that it runs."""
    if user_data.startswith(JINJA_HEADER):
        names = {"hostname": hostname, "local_hostname": hostname}
        template = SandboxedEnvironment().from_string(user_data)
        user_data = template.render(ds={"meta_data": names}, v1=names, **names)
    config = yaml.load(user_data, yaml.CSafeLoader)
    files = {file["path"]: file.get("content", "") for file in dig(config, "write_files", [])}
    return files, "\n".join(map(str, dig(config, "runcmd", [])))


def _ignition(user_data: str) -> tuple[dict[str, str], str]:
    """The files that it holds inline, and the script among them in which Cluster API runs kubeadm."""
    files = {}
    for file in dig(json.loads(user_data), "storage.files", []):
        if (source := dig(file, "contents.source", "")).startswith("data:"):
            with urlopen(source) as content:
                files[file["path"]] = content.read().decode(errors="replace")
    return files, files.get("/etc/kubeadm.sh", "")


def _kubeadm(files: dict[str, str], script: str, hostname: str) -> Bootstrap | None:
    parts = {part["kind"]: part for path in KUBEADM_FILES for part in documents(files.get(path, ""))}
    node = parts.get("InitConfiguration") or parts.get("JoinConfiguration")
    if not node:
        return None
    cluster, discovery = parts.get("ClusterConfiguration"), dig(node, "discovery.bootstrapToken", {})
    text = "\n".join([*files.values(), script])
    flags = dig(node, "nodeRegistration.kubeletExtraArgs", {})
    if isinstance(flags, list):  # since kubeadm's v1beta4
        flags = {flag["name"]: flag["value"] for flag in flags}
    if re.search(r'serverTLSBootstrap"?: *true', text):
        flags["rotate-server-certificates"] = "true"
    version = re.search(r"KUBERNETES_VERSION=v?(\d+\.\d+\.\d+)", text)
    return Bootstrap(
        name=dig(node, "nodeRegistration.name", hostname).lower(),
        endpoint=dig(cluster, "controlPlaneEndpoint") or discovery["apiServerEndpoint"],
        token=discovery.get("token", ""),
        founding=_kubeadm_init(cluster, files, _installed_cni(script, text)) if cluster else None,
        control_plane=cluster is not None or "controlPlane" in node,
        api_port=dig(node.get("controlPlane") or node, "localAPIEndpoint.bindPort") or API_PORT,
        kubelet_flags=flags,
        taints=dig(node, "nodeRegistration.taints"),
        version=f"v{version[1]}" if version else None,
    )


def _kubeadm_init(cluster: Object, files: dict[str, str], cni: str | None) -> Founding:
    record = {"ClusterConfiguration": yaml.safe_dump(cluster)}
    return Founding(
        name=cluster["clusterName"],
        ca=KeyPair(files["/etc/kubernetes/pki/ca.crt"], files["/etc/kubernetes/pki/ca.key"]),
        version=cluster["kubernetesVersion"],
        pod_subnet=dig(cluster, "networking.podSubnet", "").partition(",")[0],
        cni=cni,
        objects=[manifest("v1", "ConfigMap", "kubeadm-config", data=record)],
    )


def _installed_cni(script: str, text: str) -> str | None:
    """The CNI that the commands after kubeadm install, unless a setting in `text` turns it off."""
    found = KNOWN_CNIS.search(script.partition("kubeadm init")[2])
    return found[0] if found and not re.search(f"(?m)^INSTALL_{found[0].upper()}=false", text) else None


def _talos(config: Object, hostname: str) -> Bootstrap:
    machine, cluster = config["machine"], config["cluster"]
    control_plane = machine["type"] in ("init", "controlplane")
    flags = {"cloud-provider": "external"} if dig(cluster, "externalCloudProvider.enabled") else {}
    return Bootstrap(
        name=dig(machine, "network.hostname", hostname).lower(),
        endpoint=urlsplit(cluster["controlPlane"]["endpoint"]).netloc,
        token=cluster["token"],
        founding=_talos_bootstrap(cluster) if control_plane else None,
        control_plane=control_plane,
        api_port=dig(cluster, "controlPlane.localAPIServerPort", API_PORT),
        kubelet_flags=flags | dig(machine, "kubelet.extraArgs", {}),
    )


def _talos_bootstrap(cluster: Object) -> Founding:
    public, _, private = cluster["token"].partition(".")
    token = {"token-id": public, "token-secret": private, "usage-bootstrap-authentication": "true"}
    return Founding(
        name=cluster["clusterName"],
        ca=KeyPair(decode(cluster["ca"]["crt"]), decode(cluster["ca"]["key"])),
        version=f"v{KUBERNETES_VERSION}",
        pod_subnet=dig(cluster, "network.podSubnets", ["10.244.0.0/16"])[0],
        cni="flannel" if dig(cluster, "network.cni.name", "flannel") == "flannel" else None,
        objects=[secret(f"bootstrap-token-{public}", token, type="bootstrap.kubernetes.io/token")],
    )


def _k3s_agent(config: Object, hostname: str) -> Bootstrap | None:
    if "server" not in config:
        return None
    return Bootstrap(
        name=config.get("node-name", hostname).lower(),
        endpoint=urlsplit(config["server"]).netloc,
        token=config["token"].rpartition("::")[2],  # The long form starts with the hash of the CA.
        kubelet_flags=settings(config.get("kubelet-arg", [])),
    )
