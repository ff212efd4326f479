"""`caph check -f`."""

import io
import json
import re
import sys
from ipaddress import IPv4Network
from pathlib import Path

import pytest
import yaml

from caph.api import crd
from caph.api.kinds import KINDS
from caph.release.templates import render_templates
from caph.sandbox.cloud.resources import Route, Subnet
from caph.sandbox.install import documents
from caph.sandbox.objects import GROUP, INFRASTRUCTURE, manifest, secret
from caph.tools import rules
from tests.harness import ApiError
from tests.harness.hosts import ROBOT_CLUSTER, add_host, add_machine

SAMPLE = (Path(__file__).parent / "cluster.yaml").read_text()

# What is replaced, by what, and what the one error then says.
REFUSED_BY_THE_API = [
    ("name: one", "name: One", "metadata.name: Use only a-z"),
    ("imageName:", "imagename:", "spec.template.spec.imagename: Unknown field. Did you mean imageName?"),
    (
        "    port: 6443",
        "    colour: red",
        "spec.controlPlaneLoadBalancer.colour: Unknown field. Known: enabled",
    ),
    ("port: 6443", 'port: "6443"', "port: Input should be a valid integer. Write it without quotes."),
    ('"0x5000c500a1"', "0x5000c500a1", "raid.wwn[0]: Input should be a valid string. Put it in quotes."),
    ("      type: cpx22\n", "", "spec.template.spec.type: Field required."),
    ("subnetCidrBlock: 10.0.0.0/24", "subnetCidrBlock: 10.1.0.0/24", "must lie inside cidrBlock"),
    ("subnetCidrBlock: 10.0.0.0/24", "subnetCidrBlock: 10.0.0.1/24", "no host bits set"),
    (
        "type: cpx22",
        "type: cpx22\n      imageURL: oci://a\n      imageURLCommand: b",
        "exactly one of imageName",
    ),
    ("    region: fsn1\n", "", "region must be set while the load balancer is enabled"),
    ("    - name: spread", "    - name: spread\n    - name: spread", "Two entries have the same name."),
]
SUBNET = "    subnetCidrBlock: 10.0.0.0/24\n"
KEYS = "  sshKeys:\n"
TYPE = "      type: cpx22\n"
# 400 fixed ranges and 25 times the sample's four nodes are the 500 that Hetzner takes.
FIXED = [{"port": "22", "cidrs": [f"192.0.{block}.{n}/32" for n in range(100)]} for block in range(4)]
FULL = [*FIXED, *({"port": str(port), "peers": ["nodes", "controlPlanes"]} for port in range(1, 26))]
OVERFULL = json.dumps({"rules": [*FULL, {"port": "6443", "peers": ["loadBalancers"]}]})
DUAL_STACK = "  cloudControllerManager: {addressFamily: dualstack}\n"
WRITTEN = "      imageURL: oci://a\n      imageURLCommand: write\n"
HOST = "  name: one\n"
INSPECT = "caph.cluster.x-k8s.io/inspect"
HINTS = '    raid:\n      wwn: ["0x5000c500a1", "0x5000c500a2"]'
COMMANDS = "  kubeadmConfigSpec:\n"
NODE_ENV = "    files: [{path: /etc/caph/node.env, content: KUBERNETES_VERSION=v1.35.1}]\n"


def vswitch(subnet="10.0.1.0/24", id=7):
    return f"  vSwitch: {{id: {id}, subnetCidrBlock: {subnet}}}\n{KEYS}"


FAILING_LATER = [
    (KEYS, f"{DUAL_STACK}  firewall: {OVERFULL}\n{KEYS}", "The firewall would need 601 address ranges"),
    (
        "      imageName: ubuntu-24.04\n",
        f"{WRITTEN}      firewall: {{existing: [a, b, c, d, e]}}\n",
        "not 6, the cluster's and one for imageURL included",
    ),
    (KEYS, vswitch("10.1.0.0/24"), "vSwitch.subnetCidrBlock must lie inside"),
    ("    port: 6443", "    public: false", "Hosts cannot reach a load balancer with public: false"),
    (HINTS, "    rule: {type: NVMe}", "RAID 1 needs a rootDeviceHints.rule.count of at least 2"),
    (HINTS, f"{HINTS}\n    rule: {{count: 2}}", "rule takes the place of wwn"),
    (HOST, f"{HOST}  annotations: {{{INSPECT}: dmeo}}\n", "of the namespace, not 'dmeo'. Known: demo."),
    (COMMANDS, f"  version: v1.36.0\n{COMMANDS}{NODE_ENV}", "but its files set KUBERNETES_VERSION=v1.35.1"),
    (
        "name: mirrored\n---",
        "name: mirrored\n      bootstrap: {configRef: {kind: TalosConfigTemplate, name: a}}\n---",
        "Write the image with installImage.imageURLCommand",
    ),
    (TYPE, f"{TYPE}      firewall: {{rules: [], existing: [a, b, c, d, e]}}\n", "takes 5 firewalls, not 6"),
    (KEYS, f"  firewall: {OVERFULL}\n{KEYS}", "HetznerCluster default/demo: The firewall would need 501"),
    (TYPE, f"{TYPE}      firewall: {OVERFULL}\n", "default/small: The firewall would need 501 address"),
    ("kind: Cluster\n", "kind: cluster\n", "Unknown kind. Cluster API's are"),
    ("replicas: 3", 'replicas: "3"', "spec.replicas: It must be a whole number"),
    (
        "[10.244.0.0/16]",
        "[10.0.0.0/17]",
        "the pod range 10.0.0.0/17 or subnetCidrBlock 10.0.0.0/24: they overlap",
    ),
    ("[10.244.0.0/16]", "[10.100.0.0/16]", "the service range 10.96.0.0/12: they overlap"),
    ("[10.244.0.0/16]", "[10.244.0/16]", "'10.244.0/16' does not appear to be"),
    ("Block: 10.0.0.0", "Block: 11.0.0.0", "cidrBlock 11.0.0.0/16 must be at least a /24 inside 10.0.0.0/8"),
    ("10.0.0.0/24", "10.0.0.0/30", "3 servers do not fit into the private network"),
    ("replicas: 3", "replicas: 11", "11 servers do not fit into the placement group spread"),
    ("GroupName: spread", "GroupName: sprad", "'sprad' is not among the hcloudPlacementGroups"),
    ("    port: 6443", "    extraServices: [{listenPort: 6443, destinationPort: 1}]", "which is the API's"),
    ("echo hello", "x" * 32769, "32769 bytes, and Hetzner takes at most 32768"),
    ("swraid: 1", "swraid: 0", "one: rootDeviceHints has raid.wwn but installImage.swraid is 0"),
    ("swraid: 1", "swraid: 1\n        swraidLevel: 5", "RAID 5 needs at least 3 disks"),
    ("replicas: 1", "replicas: 2", "can be used: 1, for 2 machines"),
    ("mount: /,", "mount: /srv,", "nothing is mounted at /"),
    ("v1beta1\nkind: HCloudM", "v1beta2\nkind: HCloudM", f"apiVersion must be {GROUP}/v1beta1"),
    ("\nkind: HetznerBareMetalHost", "\nkind: HetznerBaremetalHost", "Unknown kind"),
]
REFUSED_BY_HETZNER = [
    (KEYS, vswitch(), "The Robot account has no vSwitch 7"),
    (SUBNET, f"{SUBNET}    existing: {{name: absent}}\n", "The project has no network 'absent'"),
    (KEYS, f"  firewall: {{existing: [absent]}}\n{KEYS}", "demo: The project has no firewall 'absent'"),
    (TYPE, f"{TYPE}      firewall: {{existing: [absent]}}\n", "small: The project has no firewall 'absent'"),
    (TYPE, f"{TYPE}      fallbackTypes: [cpx98]\n", "Hetzner lists no server type cpx98"),
    (TYPE, f"{TYPE}      fallbackTypes: [cx23, cax11]\n", "Take cax11 out of fallbackTypes"),
    ("type: cpx22", "type: cpx99", "'cpx99' is not among the project's server types"),
    ("ubuntu-24.04", "ubuntu-99", "No x86 image is named 'ubuntu-99'"),
    ("- name: admin", "- name: nobody", "'nobody' is not among the project's SSH keys, which are: admin"),
    ("region: fsn1", "region: fsn9", "'fsn9' is not among the project's locations"),
    ("region: fsn1", "region: ash", "The cluster must lie in one network zone"),
    ("    port: 6443", "    type: lb99", "'lb99' is not among the project's load balancer types"),
    ("    port: 6443", "    name: absent", "No load balancer is named 'absent'"),
    ("serverID: 321", "serverID: 322", "Host one (server 322) is not in the Robot account"),
    ("hcloudToken: hcloud", "hcloudToken: token", "needs a Cloud API token under the key 'token'"),
    (
        "privateKey: ssh-privatekey",
        "privateKey: ssh-publickey",
        "is not an Ed25519, ECDSA or RSA private key",
    ),
]


def ids(cases):
    return [says[:40] for *_, says in cases]


def changed(old, new):
    assert old in SAMPLE
    return SAMPLE.replace(old, new)


@pytest.fixture
def check(hetzner, command_line, tmp_path):
    """Checks a file for each text, with no management cluster."""
    hetzner.account.add_host(number=321)
    caph = command_line(hetzner)

    async def run(*texts, flags=()):
        files = [tmp_path / f"{number}.yaml" for number in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_bytes(text.encode() if isinstance(text, str) else text)
        return await caph("check", "-f", *files, *flags)

    yield run
    assert (hetzner.project.requests.writes, hetzner.account.requests.writes) == ([], [])


@pytest.fixture
def secrets(hetzner):
    return yaml.safe_dump_all(hetzner.secrets())


async def test_a_sound_cluster_passes_and_what_was_not_checked_is_said(check, secrets, hetzner):
    outcome = await check(SAMPLE, secrets)
    assert (outcome.status, outcome.text.splitlines()[-1]) == (0, "Passed. Errors: 0, warnings: 0.")
    assert [line.split(": ")[2].split(",")[0] for line in outcome.lines("not checked")] == [
        "What it holds already. There is no usable kubeconfig. Pass --kubeconfig or set KUBECONFIG.",
        "Whether the hosts have the hinted disks",
        "Whether the token may write",
    ]
    assert len(hetzner.project.requests) <= 8
    assert len(hetzner.account.requests) == 1


OFFLINE = REFUSED_BY_THE_API + FAILING_LATER


@pytest.mark.parametrize(("old", "new", "says"), OFFLINE, ids=ids(OFFLINE))
async def test_a_mistake_is_found_without_credentials(check, hetzner, old, new, says):
    outcome = await check(changed(old, new))
    assert outcome.status == 1
    assert says in outcome.lines("error")[0]
    assert (
        "Give the Secret hcloud or HCLOUD_TOKEN" in outcome.text
        or "HetznerCluster" in outcome.lines("error")[0]
    )
    assert not hetzner.project.requests


@pytest.mark.parametrize(("old", "new", "says"), REFUSED_BY_HETZNER, ids=ids(REFUSED_BY_HETZNER))
async def test_a_mistake_is_found_by_asking_hetzner(check, secrets, old, new, says):
    outcome = await check(changed(old, new), secrets)
    (error,) = outcome.lines("error")
    assert (outcome.status, says in error) == (1, True), error


async def test_the_api_server_agrees_on_what_it_refuses(world):
    async def refuses(text):
        try:
            for obj in documents(text):
                if obj["apiVersion"].startswith(GROUP):
                    await world.kube.create(obj, dry_run=True)
        except ApiError:
            return True
        return False

    assert not await refuses(SAMPLE)
    assert [says for old, new, says in REFUSED_BY_THE_API if not await refuses(changed(old, new))] == []


def test_every_rule_of_the_crds_can_be_evaluated_offline():
    found = {
        rule
        for kind in KINDS
        for rule in re.findall(r'"rule": (".*")', json.dumps(crd.schema(kind), indent=0))
    }
    assert len([rules.compiled(json.loads(rule)) for rule in found]) > 10


@pytest.mark.parametrize("name", sorted(render_templates()))
async def test_the_shipped_templates_pass(check, secrets, name):
    values = {"SSH_KEY_NAME": "admin", "CONTROL_PLANE_MACHINE_COUNT": "3", "WORKER_MACHINE_COUNT": "2"}
    text = re.sub(
        r"\$\{(\w+)(?::=([^}]*))?\}", lambda m: m[2] or values.get(m[1], "demo"), render_templates()[name]
    )
    outcome = await check(text, secrets)
    assert (outcome.status, outcome.lines("error")) == (0, [])


async def test_what_may_still_work_is_a_warning(check, secrets, hetzner):
    hetzner.project.catalogue.deprecate("cpx22", "fsn1")
    hetzner.account.hosts[321].name = "bm-in-use"
    outcome = await check(changed("replicas: 3", "replicas: 10"), secrets, flags=["-o", "json"])
    found = [f["reason"] for f in json.loads(outcome.text)["findings"] if f["level"] == "warning"]
    assert (outcome.status, found) == (0, ["LimitReached", "ServerTypeDeprecated", "HostNotReleased"])


async def test_machines_whose_cluster_is_missing_are_not_passed_in_silence(check):
    outcome = await check(changed("clusterName: demo", "clusterName: dmeo"))
    assert "MachineDeployment default/metal fit: its Cluster was not found" in outcome.text


async def test_a_load_balancer_to_borrow_gets_no_label_yet(check, secrets, hetzner):
    balancer = hetzner.project.add_load_balancer("mine")
    assert (await check(changed("    port: 6443", "    name: mine"), secrets)).status == 0
    assert balancer.labels == {}


def borrowing(subnet, gateway="172.16.0.2"):
    """Its cidrBlock would be refused for a network of its own."""
    fields = f"    subnetCidrBlock: {subnet}\n    existing: {{name: shared}}\n    natGateway: {gateway}\n"
    return changed(SUBNET, fields).replace("cidrBlock: 10.0.0.0/16", "cidrBlock: 11.0.0.0/16")


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (borrowing("10.0.0.0/24"), "lies outside 172.16.0.0/16"),
        (borrowing("172.16.0.0/23"), "overlaps 172.16.0.0/24"),
        (borrowing("172.16.1.0/24", "10.0.0.2"), "natGateway 10.0.0.2 must lie in 172.16.0.0/16"),
        (borrowing("172.16.1.0/24", "172.16.0.3"), "goes through 172.16.0.2, not natGateway 172.16.0.3"),
    ],
    ids=["outside", "overlap", "gateway outside", "other gateway"],
)
async def test_a_network_to_borrow_must_fit(check, secrets, hetzner, text, says):
    route = Route("0.0.0.0/0", "172.16.0.2")
    hetzner.project.add_network("shared", "172.16.0.0/16", routes=[route])
    (error,) = (await check(text, secrets)).lines("error")
    assert says in error


async def test_a_borrowed_network_must_have_room_beside_what_it_holds(check, secrets, hetzner):
    async def error(subnet):
        (found,) = (await check(borrowing(subnet), secrets)).lines("error")
        return found

    shared = hetzner.project.add_network("shared", "172.16.0.0/16")
    for number in range(98):
        hetzner.project.add_server(f"other-{number}", network=shared)
    assert "beside its 98 other members, which takes 2." in await error("172.16.1.0/24")

    for server in list(hetzner.project.servers.values())[3:]:
        hetzner.project.delete_server(server)
    shared.subnets[:] = [Subnet(IPv4Network("172.16.0.0/29"), "eu-central", "cloud")]
    assert "beside its 3 other members, which takes 1." in await error("172.16.0.0/29")

    shared.routes.append(Route("10.244.7.0/24", "172.16.0.2"))
    assert "the pod range 10.244.0.0/16: it overlaps the route 10.244.7.0/24" in await error("172.16.1.0/24")

    shared.routes.clear()
    shared.subnets += [Subnet(IPv4Network(f"172.16.{n}.0/24"), "eu-central", "cloud") for n in range(2, 51)]
    assert "would have 51 subnets" in await error("172.16.1.0/24")


async def test_a_vswitch_must_be_free_and_have_room_for_the_hosts(check, secrets, hetzner):
    switch = hetzner.account.add_vswitch()
    text = changed(KEYS, vswitch(id=switch.id)).replace("    port: 6443", "    public: false")
    assert (await check(text, secrets)).text.endswith("Passed. Errors: 0, warnings: 0.\n")

    small = text.replace("10.0.1.0/24", "10.0.1.0/30").replace("replicas: 1", "replicas: 2")
    assert "2 hosts do not fit into the vSwitch (10.0.1.0/30)" in (await check(small, secrets)).text
    assert "they overlap" in (await check(text.replace("10.244.0.0/16", "10.0.1.0/25"), secrets)).text

    other = hetzner.project.add_network("other", "172.16.0.0/16")
    other.subnets.append(Subnet(IPv4Network("172.16.8.0/24"), "eu-central", "vswitch", switch.id))
    switch.cancelled = True
    taken, cancelled = (await check(text, secrets)).lines("error")
    assert ("172.16.8.0/24 of network other" in taken, "is cancelled" in cancelled) == (True, True)


@pytest.mark.world(speed=10)
async def test_hosts_from_before_the_vswitch_are_named(world, caph, tmp_path):
    cluster = await world.cluster(spec=ROBOT_CLUSTER)
    await add_host(world)
    await add_machine(cluster)
    joined = {"vSwitch": {"id": world.account.add_vswitch().id, "subnetCidrBlock": "10.0.1.0/24"}}
    edited = manifest(INFRASTRUCTURE, cluster.kind, cluster.name, spec=await cluster.field("spec") | joined)
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(edited))
    outcome = await caph("check", "-f", tmp_path / "cluster.yaml", "-n", world.namespace)
    assert (outcome.status, "Replace metal." in outcome.lines("warning")[0]) == (0, True)


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        (TYPE, f"{TYPE}      publicNetwork: {{enableIPv4: false}}\n", "Set hcloudNetwork.natGateway"),
        (HOST, f"{HOST}  annotations: {{{INSPECT}: demo}}\n", "reboots the server into rescue"),
    ],
)
async def test_a_likely_surprise_is_a_warning(check, old, new, says):
    outcome = await check(changed(old, new))
    (warning,) = outcome.lines("warning")
    assert (outcome.status, says in warning) == (0, True)


@pytest.mark.parametrize("flags", [[], ["--offline"]])
async def test_a_network_and_firewalls_that_fit_pass_untouched(check, secrets, hetzner, flags):
    hetzner.project.add_network("shared", "172.16.0.0/16")
    hetzner.project.add_firewall("mine")
    firewall = json.dumps({"rules": FULL, "existing": ["mine"]})
    text = borrowing("172.16.1.0/24").replace(KEYS, f"  firewall: {firewall}\n{KEYS}")
    outcome = await check(text, secrets, flags=flags)
    assert outcome.text.splitlines()[-1] == "Passed. Errors: 0, warnings: 0."


async def test_a_retired_type_is_an_error_only_if_no_fallback_is_left(check, secrets, hetzner):
    text = changed(TYPE, f"{TYPE}      fallbackTypes: [cx23]\n")
    hetzner.project.catalogue.deprecate("cpx22", "fsn1", days_left=-1)
    outcome = await check(text, secrets)
    assert (outcome.status, "retired cpx22" in outcome.lines("warning")[0]) == (0, True)
    hetzner.project.catalogue.deprecate("cx23", "fsn1", days_left=-1)
    (error,) = (await check(text, secrets)).lines("error")
    assert re.search("retired cpx22.*retired cx23", error)


async def test_the_token_may_come_from_the_environment_and_a_wrong_one_is_one_error(
    check, hetzner, monkeypatch
):
    monkeypatch.setenv("HCLOUD_TOKEN", f"{hetzner.project.add_token(read_only=True)}\n")
    assert "cpx99" in (await check(changed("cpx22", "cpx99"))).lines("error")[0]
    monkeypatch.setenv("HCLOUD_TOKEN", "wrong-token-marker")
    outcome = await check(SAMPLE)
    (error,) = outcome.lines("error")
    assert ("unauthorized" in error, "wrong-token-marker" in outcome.text) == (True, False)


async def test_secrets_hosts_and_the_cluster_may_come_from_the_management_cluster(world, caph, tmp_path):
    await world.cluster(spec=ROBOT_CLUSTER)
    world.account.add_host(number=321)
    *_, deployment, template, host = documents(SAMPLE)
    await world.create(host | {"spec": {"serverID": 322, "rootDeviceHints": host["spec"]["rootDeviceHints"]}})
    (tmp_path / "pool.yaml").write_text(yaml.safe_dump_all([deployment, template]))
    outcome = await caph("check", "-f", tmp_path / "pool.yaml", "-n", world.namespace)
    (error,) = outcome.lines("error")
    assert "Host one (server 322) is not in the Robot account" in error


async def test_offline_asks_nobody_and_an_outage_is_no_pass(check, secrets, hetzner):
    outcome = await check(SAMPLE, secrets, flags=["--offline"])
    assert (outcome.status, "since --offline is given" in outcome.text) == (0, True)
    assert (hetzner.project.requests, hetzner.account.requests) == ([], [])
    hetzner.project.faults.fail("GET *", "server_error", count=None)
    outcome = await check(SAMPLE, secrets)
    assert (outcome.status, len(outcome.lines("no answer"))) == (2, 1)


WAYS_TO_SAVE = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "joined files with marks": lambda text: text.replace("---\n", "---\n\ufeff"),
    "utf-16": lambda text: text.encode("utf-16"),
    "trailing blanks": lambda text: text.replace("\n", "  \n"),
    "trailing tabs": lambda text: text.replace("\n", "\t\n"),
    "empty documents": lambda text: "---\n" + text.replace("---\n", "---\n# nothing\n---\n") + "---\n",
    "no last line break": str.rstrip,
    "nulls": lambda text: text.replace("    port: 6443", "    port: 6443\n    healthCheck:"),
    "a json list": lambda text: json.dumps(
        {"apiVersion": "v1", "kind": "List", "items": documents(text)}, indent="\t"
    ),
}


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
async def test_the_result_does_not_depend_on_how_a_file_was_saved(check, secrets, way):
    text = changed("cpx22", "cpx99")
    assert await check(WAYS_TO_SAVE[way](text), secrets) == await check(text, secrets)


async def test_standard_input_is_read(check, command_line, hetzner, monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(changed("swraid: 1", "swraid: 0").encode()))
    )
    assert "swraid is 0" in (await command_line(hetzner)("check", "-f", "-")).lines("error")[0]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (SAMPLE.replace("---\n", "", 1), "line 14: the key apiVersion appears twice"),
        ("kind: Secret\nstringData:\n  token: 'secret-marker\n", "It is not YAML at line"),
        (SAMPLE.replace("#", "# é").encode("latin-1"), "Save it as UTF-8"),
        (SAMPLE.replace("name: demo", "name: ${CLUSTER_NAME}", 1), "It is a template, with ${CLUSTER_NAME}"),
        (SAMPLE.replace("\n  ", "\n\t"), "Indent with spaces, not tabs"),
        (SAMPLE.replace(": ", ":\N{NO-BREAK SPACE}"), "Replace the no-break space"),
        (f"```yaml\n{SAMPLE}```\n", "Remove Markdown's"),
        ("just: values\n", "Document 1 is no Kubernetes object"),
        ("", "There is no Cluster or object of ours"),
        (SAMPLE + "---\n" + changed("cpx22", "cpx32"), "It is defined twice"),
        (SAMPLE + "---\n" + json.dumps(secret("hcloud", {}) | {"data": {"a": "secret-marker1"}}), "data.a"),
        ("#" * (17 << 20), "larger than 16 MiB"),
    ],
    ids=lambda value: value[:30] if len(value) < 45 else "file",
)
async def test_an_unreadable_file_is_refused_with_its_cause_and_never_quoted(check, text, says):
    outcome = await check(text)
    assert (outcome.status, "secret-marker" in outcome.text) == (1, False)
    assert says in outcome.lines("error")[0]


async def test_a_firewall_must_admit_every_port_of_a_public_load_balancer(check):
    firewall = '  firewall: {rules: [{port: "6000-6443", peers: [loadBalancers]}]}\n'
    text = changed(KEYS, firewall + KEYS).replace("enabled: true", "enabled: false")
    assert (await check(text)).status == 0
    extra = text.replace("    port: 6443", "    extraServices: [{listenPort: 1, destinationPort: 8132}]")
    assert 'Add the rule {port: "8132"' in (await check(extra)).lines("error")[0]
