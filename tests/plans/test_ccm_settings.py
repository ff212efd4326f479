"""What the cloud controller manager is given: a kubeconfig, HCCM's variables and its flags."""

import argparse
import itertools

import pytest
import yaml

from caph.cli import ccm
from caph.errors import Waiting
from caph.kube.kubeconfig import connect
from caph.workload.environment import Environment


def kubeconfig(cluster=None, user=None):
    return yaml.safe_dump(
        {
            "current-context": "admin",
            "contexts": [{"name": "admin", "context": {"cluster": "demo", "user": "admin"}}],
            "clusters": [{"name": "demo", "cluster": {"server": "https://127.0.0.1:1", **(cluster or {})}}],
            "users": [{"name": "admin", "user": {"token": "hunter2", **(user or {})}}],
        }
    )


async def test_a_kubeconfig_with_a_token_and_crlf_is_accepted():
    kube = connect(kubeconfig({"insecure-skip-tls-verify": False}).replace("\n", "\r\n"), "demo-kubeconfig")
    assert await kube.api.configuration.get_api_key_with_prefix("BearerToken") == "Bearer hunter2"
    await kube.close()


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (kubeconfig(user={"exec": {"command": "true"}}), "uses exec"),
        (kubeconfig(user={"auth-provider": {"name": "oidc"}}), "uses auth-provider"),
        (kubeconfig(user={"tokenFile": "token"}), "uses tokenFile"),
        (kubeconfig(user={"client-key": "key.pem"}), "uses client-key"),
        (kubeconfig({"certificate-authority": "ca.pem"}), "uses certificate-authority"),
        (kubeconfig({"insecure-skip-tls-verify": True}), "uses insecure-skip-tls-verify"),
        (kubeconfig({"server": "http://127.0.0.1:1"}), "without TLS"),
        (kubeconfig(user={"client-certificate-data": "aGk=", "client-key-data": "aGk="}), "no valid"),
        ("token: hunter2: x", "no valid"),
        ("", "no valid"),
        ("#" * 300_000, "larger than 256 KiB"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
async def test_kubeconfigs_that_are_refused(text, says):
    with pytest.raises(Waiting, match=says) as refusal:
        connect(text, "demo-kubeconfig")
    assert "hunter2" not in refusal.value.message


def test_private_addresses_routes_and_robot_are_independent():
    login = {"HCLOUD_TOKEN": "token\n", "ROBOT_USER": "user", "ROBOT_PASSWORD": "password"}
    for network, routes, robot in itertools.product(["", "k3s"], ["", "true", "False"], ["1", "false"]):
        given = {"HCLOUD_NETWORK": network, "HCLOUD_NETWORK_ROUTES_ENABLED": routes, "ROBOT_ENABLED": robot}
        found = Environment.read(login | given)
        assert (found.hcloud_token, found.hcloud_network) == ("token", network or None)
        assert found.settings().routes == {"": None, "true": True, "False": False}[routes]
        assert found.robot_enabled == (robot == "1")


@pytest.mark.parametrize(
    ("variables", "says"),
    [
        ({"HCLOUD_TOKEN": ""}, "HCLOUD_TOKEN"),
        ({"HCLOUD_TOKEN": "", "HCLOUD_TOKEN_FILE": "no-such-file"}, "HCLOUD_TOKEN_FILE: cannot read"),
        ({"ROBOT_ENABLED": "true", "ROBOT_USER": "user"}, "ROBOT_PASSWORD"),
        ({"ROBOT_ENABLED": "true", "ROBOT_PASSWORD": "hunter2"}, "or neither"),
        ({"HCLOUD_INSTANCES_ADDRESS_FAMILY": "both"}, "HCLOUD_INSTANCES_ADDRESS_FAMILY"),
        ({"HCLOUD_NETWORK_ROUTES_ENABLED": "maybe"}, "HCLOUD_NETWORK_ROUTES_ENABLED"),
        ({"ROBOT_INTERNAL_RANGES": "10.0.1.0/24, eth0"}, "ROBOT_INTERNAL_RANGES"),
    ],
)
def test_a_bad_variable_is_named(variables, says):
    with pytest.raises(ValueError, match=says) as error:
        Environment.read({"HCLOUD_TOKEN": "hunter2"} | variables)
    assert "hunter2" not in str(error.value)


def parse(*flags):
    parser = argparse.ArgumentParser(exit_on_error=False)
    ccm.add_arguments(parser)
    return parser.parse_args(flags)


def test_no_default_port_is_one_of_kubernetes_or_k3s(monkeypatch):
    monkeypatch.delenv("HCLOUD_METRICS_ADDRESS", raising=False)
    arguments = parse()
    assert (arguments.metrics_bind_address[1], arguments.health_probe_bind_address[1]) == (8233, 9440)


@pytest.mark.parametrize(
    "flag", ["-node-route-controller", "*,-route", "cloud-node,cloud-node-lifecycle,service"]
)
def test_the_route_controller_can_be_turned_off_in_each_spelling(flag):
    assert parse("--controllers=*").controllers - parse(f"--controllers={flag}").controllers == {
        "node-route-controller"
    }


@pytest.mark.parametrize(
    "flag", ["--controllers=-cloud-node", "--controllers=-routes", "--cluster-cidr=10.244.0/16"]
)
def test_bad_flags_are_refused(flag):
    with pytest.raises(argparse.ArgumentError):
        parse(flag)
