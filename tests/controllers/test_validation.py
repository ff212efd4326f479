"""What the API server refuses, with only our CRDs and policy."""

import pytest

from caph.sandbox.objects import merged
from tests.harness import ApiError, manifest
from tests.harness.clusters import CLUSTER_SPEC, INFRASTRUCTURE
from tests.harness.handles import Handle

pytestmark = pytest.mark.world(start=False)
MACHINE = {"type": "cpx22", "imageName": "ubuntu-24.04"}
SPECS = {"HetznerCluster": CLUSTER_SPEC, "HCloudMachine": MACHINE}


def balancer(**fields):
    return {"controlPlaneLoadBalancer": fields}


def firewall(**rule):
    return {"firewall": {"rules": [rule]}}


def vswitch(subnet="10.0.1.0/24", id=1, **network):
    return {"vSwitch": {"id": id, "subnetCidrBlock": subnet}, "hcloudNetwork": network}


def build(kind, changes=None, name="example", metadata=None):
    spec = merged(SPECS[kind.removesuffix("Template")], changes)
    return manifest(
        INFRASTRUCTURE,
        kind,
        name,
        metadata,
        spec={"template": {"spec": spec}} if "Template" in kind else spec,
    )


@pytest.mark.parametrize(
    ("kind", "changes", "names"),
    [
        ("HetznerCluster", {"controlPlaneRegions": []}, "controlPlaneRegions"),
        ("HetznerCluster", balancer(region=None), "controlPlaneLoadBalancer.region"),
        ("HetznerCluster", {"controlPlaneLoadBalancer": None}, "controlPlaneEndpoint"),
        ("HetznerCluster", balancer(port=70000), "controlPlaneLoadBalancer.port"),
        ("HetznerCluster", balancer(algorithm="random"), "algorithm"),
        ("HetznerCluster", balancer(healthCheck={"path": "/readyz"}), "http or https"),
        ("HetznerCluster", balancer(healthCheck={"intervalSeconds": 1}), "intervalSeconds"),
        (
            "HetznerCluster",
            balancer(extraServices=[{"listenPort": 1, "destinationPort": 2}] * 2),
            "listenPort",
        ),
        ("HetznerCluster", {"hcloudNetwork": {"cidrBlock": "10.0.0.1/16"}}, "cidrBlock"),
        ("HetznerCluster", {"hcloudNetwork": {"cidrBlock": "ten"}}, "cidrBlock"),
        ("HetznerCluster", {"hcloudNetwork": {"subnetCidrBlock": "10.1.0.0/24"}}, "subnetCidrBlock"),
        ("HetznerCluster", {"hcloudPlacementGroups": [{"name": "a"}] * 2}, "hcloudPlacementGroups"),
        ("HetznerCluster", {"hetznerSecretRef": {"key": {"hcloudToken": None}}}, "hcloudToken"),
        ("HetznerCluster", {"controlPlaneRegion": ["fsn1"]}, "controlPlaneRegion"),
        ("HetznerCluster", balancer(public=False) | {"hcloudNetwork": None}, "needs hcloudNetwork"),
        ("HetznerCluster", balancer(public=False, name="lent"), "a borrowed one"),
        ("HetznerCluster", {"hcloudNetwork": {"existing": {"name": "a", "id": 1}}}, "one of name and id"),
        ("HetznerCluster", {"hcloudNetwork": {"enabled": False, "existing": {"id": 1}}}, "need enabled"),
        ("HetznerCluster", {"hcloudNetwork": {"natGateway": "192.168.0.1"}}, "natGateway"),
        ("HetznerCluster", vswitch() | {"hcloudNetwork": None}, "vSwitch needs hcloudNetwork"),
        ("HetznerCluster", vswitch(enabled=False), "vSwitch needs hcloudNetwork"),
        ("HetznerCluster", vswitch(networkZone="us-east"), "eu-central"),
        ("HetznerCluster", vswitch("10.1.0.0/24"), "must lie inside"),
        ("HetznerCluster", vswitch("10.0.0.128/25"), "must not overlap"),
        ("HetznerCluster", vswitch("10.0.0.0/23"), "must not overlap"),
        ("HetznerCluster", vswitch("10.0.1.0/31"), "/30 or larger"),
        ("HetznerCluster", vswitch("ten"), "must be an IPv4 range"),
        ("HetznerCluster", vswitch(natGateway="10.0.1.2"), "natGateway must not lie"),
        ("HetznerCluster", firewall(peers=["nodes"]), "need a port"),
        ("HetznerCluster", firewall(port="22"), "cidrs or peers"),
        ("HetznerCluster", firewall(port="90-80", peers=["nodes"]), "lower end"),
        ("HetznerCluster", firewall(port="22", cidrs=["203.0.113.7/24"]), "host bits"),
        ("HCloudMachine", {"fallbackTypes": ["cpx22"]}, "fallbackTypes"),
        ("HCloudMachine", {"labels": {"a b": "c"}}, "labels must have keys"),
        ("HCloudMachine", {"labels": {"team": "a/b"}}, "labels.team"),
        ("HCloudMachine", {"labels": {"caph-cluster": "other"}}, "labels must not use"),
        (
            "HCloudMachine",
            {"firewall": {"rules": []}, "publicNetwork": {"enableIPv4": False, "enableIPv6": False}},
            "needs a public interface",
        ),
        ("HetznerClusterTemplate", balancer(port=0), "port"),
        ("HCloudMachine", {"type": None}, "spec.type"),
        ("HCloudMachine", {"imageName": None}, "imageName"),
        ("HCloudMachine", {"imageURL": "oci://a", "imageURLCommand": "write"}, "exactly one"),
        ("HCloudMachine", {"imageName": None, "imageURL": "oci://a"}, "imageURLCommand"),
        (
            "HCloudMachine",
            {"imageName": None, "imageURL": "oci://a", "imageURLCommand": "/bin/sh"},
            "imageURLCommand",
        ),
        ("HCloudMachineTemplate", {"imageName": None}, "imageName"),
    ],
)
async def test_a_wrong_manifest_is_refused_with_the_fields_name(world, kind, changes, names):
    with pytest.raises(ApiError, match=names):
        await world.kube.create(build(kind, changes))


async def test_a_vswitch_can_be_added_later_and_corrected_until_it_has_joined_the_network(world):
    for changes in (None, vswitch(id=2), None, vswitch()):
        await world.kube.apply(build("HetznerCluster", changes))
    await Handle(world.kube, "HetznerCluster", "example").patch_status({"networkStatus": {"vSwitchID": 1}})
    for changes in (vswitch(id=2), vswitch("10.0.2.0/24"), None):
        with pytest.raises(ApiError, match="vSwitch cannot be changed or removed"):
            await world.kube.apply(build("HetznerCluster", changes))


async def test_a_name_too_long_for_a_hetzner_label_is_refused(world):
    await world.kube.create(build("HetznerCluster", name="a" * 50))
    with pytest.raises(ApiError, match="at most 50"):
        await world.kube.create(build("HetznerCluster", name="a" * 51))


async def test_defaults_are_those_of_go_caph(world):
    spec = (await world.kube.create(build("HetznerCluster")))["spec"]
    assert spec["hcloudNetwork"] == {
        "enabled": True,
        "cidrBlock": "10.0.0.0/16",
        "subnetCidrBlock": "10.0.0.0/24",
        "networkZone": "eu-central",
    }
    assert spec["controlPlaneLoadBalancer"] == {
        "enabled": True,
        "region": "fsn1",
        "type": "lb11",
        "algorithm": "round_robin",
        "port": 6443,
    }


async def test_an_annotation_waives_the_endpoint_checks(world):
    metadata = {"annotations": {"capi.syself.com/allow-empty-control-plane-address": "true"}}
    empty = {"controlPlaneRegions": [], "controlPlaneLoadBalancer": None, "controlPlaneEndpoint": None}
    assert await world.kube.create(build("HetznerCluster", empty, metadata=metadata))


@pytest.mark.parametrize(
    ("kind", "first", "then", "names"),
    [
        ("HetznerCluster", None, {"hcloudNetwork": None}, "hcloudNetwork is immutable"),
        (
            "HetznerCluster",
            None,
            {"hcloudNetwork": {"cidrBlock": "10.0.0.0/8"}},
            "hcloudNetwork is immutable",
        ),
        ("HetznerCluster", None, {"controlPlaneLoadBalancer": None}, "enabled is immutable"),
        ("HetznerCluster", None, balancer(region="nbg1"), "region is immutable"),
        (
            "HetznerCluster",
            balancer(enableProxyProtocol=True),
            balancer(enableProxyProtocol=None),
            "turned off",
        ),
        ("HCloudMachine", None, {"type": "cpx32"}, "type is immutable"),
        ("HCloudMachine", {"placementGroupName": "a"}, {"placementGroupName": None}, "placementGroupName"),
        ("HCloudMachine", {"providerID": "hcloud://1"}, {"providerID": "hcloud://2"}, "providerID"),
        ("HCloudMachine", None, {"publicNetwork": {"enableIPv4": False}}, "publicNetwork"),
    ],
)
async def test_what_cannot_be_changed_at_hetzner_cannot_be_changed_here(world, kind, first, then, names):
    handle = await world.create(build(kind, first))
    with pytest.raises(ApiError, match=names):
        await handle.patch_spec(then)


async def test_a_template_changes_only_in_a_topology_dry_run(world):
    await world.kube.apply(build("HCloudMachineTemplate"))
    marked = {"annotations": {"topology.cluster.x-k8s.io/dry-run": ""}}
    for metadata, dry_run in ((None, False), (marked, False), (None, True)):
        with pytest.raises(ApiError, match="immutable"):
            await world.kube.apply(
                build("HCloudMachineTemplate", {"type": "cax11"}, metadata=metadata), dry_run=dry_run
            )
    assert await world.kube.apply(
        build("HCloudMachineTemplate", {"type": "cax11"}, metadata=marked), dry_run=True
    )
