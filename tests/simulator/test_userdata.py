"""Simulated machines take their settings from their user data."""

import json
from urllib.parse import quote

import pytest
import yaml

from caph.sandbox import userdata

JOIN = {"kind": "JoinConfiguration", "discovery": {"bootstrapToken": {"apiServerEndpoint": "127.0.0.9:6443"}}}
INIT = [
    {
        "kind": "ClusterConfiguration",
        "controlPlaneEndpoint": "127.0.0.9:443",
        "clusterName": "demo",
        "kubernetesVersion": "v1.34.3",
    },
    {"kind": "InitConfiguration"},
]


def parse(kubeadm, commands=(), settings=""):
    files = [
        {"path": "/run/kubeadm/kubeadm.yaml", "content": yaml.safe_dump_all(kubeadm)},
        {"path": "/etc/caph/node.env", "content": settings},
        *({"path": f"/etc/kubernetes/pki/ca.{part}", "content": part} for part in ("crt", "key")),
    ]
    config = yaml.safe_dump({"write_files": files, "runcmd": list(commands)}, width=1000)
    return userdata.parse(f"## template: jinja\n#cloud-config\n{config}", "Host-1")


def test_a_worker_joins_the_endpoint_under_its_hostname():
    worker = parse([JOIN])
    assert (worker.name, worker.endpoint, worker.control_plane) == ("host-1", "127.0.0.9:6443", False)


def test_a_joining_control_plane_listens_on_its_own_port():
    joiner = parse([JOIN | {"controlPlane": {"localAPIEndpoint": {"bindPort": 8443}}}])
    assert (joiner.control_plane, joiner.api_port) == (True, 8443)


def test_the_node_name_may_be_a_template():
    registration = {"name": "n-{{ ds.meta_data.hostname }}"}
    assert parse([JOIN | {"nodeRegistration": registration}]).name == "n-host-1"


@pytest.mark.parametrize("flags", [{"node-labels": "a=1,b="}, [{"name": "node-labels", "value": "a=1,b="}]])
def test_kubelet_flags_are_read_in_both_of_kubeadms_forms(flags):
    assert parse([JOIN | {"nodeRegistration": {"kubeletExtraArgs": flags}}]).labels == {"a": "1", "b": ""}


@pytest.mark.parametrize(
    ("commands", "settings", "cni"),
    [
        (["kubeadm init", "install-cilium"], "INSTALL_CILIUM=true\n", "cilium"),
        (["kubeadm init", "install-cilium"], "A=1\nINSTALL_CILIUM=false\n", None),
        (["kubeadm init", "kubectl apply -f calico.yaml"], "", "calico"),
        (["mkdir /opt/cni", "kubeadm init"], "", None),
    ],
)
def test_a_cni_comes_only_from_a_command_after_kubeadm(commands, settings, cni):
    assert parse(INIT, commands, settings).founding.cni == cni


def test_ignition_gives_the_same_node_as_cloud_init():
    files = [{"path": "/etc/kubeadm.yml", "contents": {"source": f"data:,{quote(yaml.safe_dump(JOIN))}"}}]
    assert userdata.parse(json.dumps({"storage": {"files": files}}), "Host-1") == parse([JOIN])


def test_ignition_files_that_are_not_inline_are_not_read(tmp_path):
    (file := tmp_path / "kubeadm.yml").write_text(yaml.safe_dump(JOIN))
    files = [{"path": "/etc/kubeadm.yml", "contents": {"source": file.as_uri()}}]
    assert userdata.parse(json.dumps({"storage": {"files": files}}), "host") is None


@pytest.mark.parametrize("token", ["abcdef.0123456789abcdef", "K10f00d::abcdef.0123456789abcdef"])
def test_a_k3s_agent_takes_either_form_of_token(token):
    config = {"server": "https://127.0.0.9:6443", "token": token, "kubelet-arg": ["node-labels=a=1"]}
    files = [{"path": userdata.K3S_FILE, "content": yaml.safe_dump(config)}]
    agent = userdata.parse(f"#cloud-config\n{yaml.safe_dump({'write_files': files})}", "host")
    assert (agent.endpoint, agent.token, agent.labels) == (
        "127.0.0.9:6443",
        "abcdef.0123456789abcdef",
        {"a": "1"},
    )


@pytest.mark.parametrize("user_data", ["", "#!/bin/sh\n", "#cloud-config\n", '{"ignition": {}}'])
def test_other_user_data_starts_no_node(user_data):
    assert userdata.parse(user_data, "host") is None
