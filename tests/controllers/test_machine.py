"""An HCloudMachine's server, from its order to its deletion."""

import asyncio

import pytest

from tests.harness import consistently, dig, eventually, secret

pytestmark = pytest.mark.world(speed=20)
REMEDIATE = "cluster.x-k8s.io/remediate-machine"


def creates(world):
    return world.project.requests.matching("POST /servers")


async def test_a_machine_gets_the_server_that_its_spec_describes(world):
    key = world.project.add_ssh_key("from-secret")
    await world.kube.apply(secret("hcloud", {"hcloud-ssh-key-name": "from-secret\n"}))
    cluster = await world.cluster(spec={"hcloudPlacementGroups": [{"name": "spread"}]})
    machine = await cluster.machine(
        "worker", {"type": "cax11", "placementGroupName": "spread"}, owner_spec={"failureDomain": "hel1"}
    )
    server, ours = machine.server, await machine.get()

    assert (server.server_type.name, server.image.architecture, server.location.name) == (
        "cax11",
        "arm",
        "hel1",
    )
    assert [k.name for k in server.ssh_keys] == ["admin", key.name]
    assert server.placement_group.name == "demo-spread"
    assert server.labels.items() >= {"machine.caph-name": "worker", "machine_type": "worker"}.items()
    assert ours["spec"]["providerID"] == f"hcloud://{server.id}"
    assert ours["status"]["failureDomain"] == "hel1"
    assert ours["status"]["addresses"] == [
        {"type": "ExternalIP", "address": server.ipv4},
        {"type": "ExternalIP", "address": server.ipv6.replace("/64", "1")},
        {"type": "InternalIP", "address": server.private_ips[0]},
    ]


async def test_a_snapshot_is_found_by_label_for_the_types_architecture(world):
    images = {
        a: world.project.add_snapshot(labels={"caph-image-name": "talos"}, architecture=a)
        for a in ("x86", "arm")
    }
    cluster = await world.cluster()
    for server_type, architecture in (("cx23", "x86"), ("cax11", "arm")):
        machine = await cluster.machine(server_type, {"type": server_type, "imageName": "talos"})
        assert machine.server.image is images[architecture]


async def test_a_machine_waits_for_its_bootstrap_data_and_can_be_deleted_meanwhile(world):
    cluster = await world.cluster()
    early, late = [await cluster.machine(name, user_data=None, wait=False) for name in ("early", "late")]
    await early.condition("Ready", False, "WaitingForBootstrapData")
    await early.delete()
    await late.bootstrap()
    await late.provisioned()
    assert len(creates(world)) == 1


async def test_what_only_hetzner_can_judge_is_explained_and_orders_nothing(world):
    for _ in range(2):
        world.project.add_snapshot(labels={"caph-image-name": "twice"})
    world.project.catalogue.deprecate("cpx31", days_left=-1)
    cluster = await world.cluster()
    cases = [
        ({"type": "cx99"}, None, "ServerTypeNotFound", "cpx22"),
        ({"type": "cpx31"}, None, "ServerTypeRetired", "cpx31 in fsn1"),
        ({"type": "cax11"}, {"failureDomain": "ash"}, "ServerTypeNotOffered", "fsn1"),
        ({"imageName": "absent"}, None, "ImageNotFound", "caph-image-name=absent"),
        ({"imageName": "a,b in (c)"}, None, "ImageNotFound", "a,b in (c)"),
        ({"imageName": "twice"}, None, "ImageAmbiguous", "twice"),
        ({"sshKeys": [{"name": "absent"}]}, None, "SSHKeyNotFound", "admin"),
        ({"sshKeys": [{"name": "admin", "fingerprint": "00:11"}]}, None, "SSHKeyMismatch", "00:11"),
        ({"placementGroupName": "absent"}, None, "PlacementGroupNotFound", "hcloudPlacementGroups"),
    ]
    for number, (spec, owner_spec, reason, says) in enumerate(cases):
        machine = await cluster.machine(f"bad-{number}", spec, owner_spec=owner_spec, wait=False)
        await machine.condition("Ready", False, reason, says=says)
        await machine.delete()
    await cluster.delete()
    assert creates(world) == []
    assert world.project.leftovers() == []


async def test_a_key_that_is_added_later_is_found_unaided(world):
    cluster = await world.cluster()
    machine = await cluster.machine("worker", {"sshKeys": [{"name": "late"}]}, wait=False)
    await machine.condition("Ready", False, "SSHKeyNotFound")
    world.project.add_ssh_key("late")
    await machine.provisioned()


async def test_user_data_arrives_unchanged_up_to_the_limit_and_is_never_shown(world):
    cluster = await world.cluster()
    largest = "marker ü\r\n".ljust(32767, "x")
    assert (await cluster.machine("fits", user_data=largest)).server.user_data == largest

    machine = await cluster.machine("large", user_data=largest + "x", wait=False)
    condition = await machine.condition("Ready", False, "UserDataTooLarge", says="32769")
    assert "32768" in condition["message"]
    assert "marker" not in f"{await machine.get()}{await machine.events()}{world.controller.log}"
    assert len(creates(world)) == 1


async def test_ipv4_that_is_turned_off_is_never_ordered(world):
    off = {"publicNetwork": {"enableIPv4": False}}
    private = await (await world.cluster()).machine("private", off)
    assert private.server.ipv4 is None

    public = await world.cluster("public", {"hcloudNetwork": None})
    machine = await public.machine("unreachable", off, wait=False)
    await machine.condition("Ready", False, "NoRouteToControlPlane", says="enableIPv4")
    assert [request.body["public_net"]["enable_ipv4"] for request in creates(world)] == [False]


async def test_new_types_and_locations_work_and_a_deprecated_type_warns(world):
    world.project.catalogue.add_server_type("cz77")
    world.project.catalogue.add_location("mun1")
    world.project.catalogue.deprecate("cz77", days_left=30)
    cluster = await world.cluster(
        spec={"controlPlaneRegions": ["mun1"], "controlPlaneLoadBalancer": {"region": "mun1"}}
    )
    machine = await cluster.machine("worker", {"type": "cz77"})
    assert machine.server.location.name == "mun1"
    assert "cz77 in mun1" in (await machine.event("ServerTypeDeprecated"))["message"]

    world.project.catalogue.deprecate("cz77", days_left=-1)
    await world.controller.restart()
    await consistently(lambda: machine.condition("Ready", timeout=0))


@pytest.mark.world(speed=200)
async def test_sold_out_stock_is_retried_with_back_off_by_all_machines_together(world):
    cluster = await world.cluster()
    world.project.catalogue.sell_out("cpx22")
    machines = [await cluster.machine(f"worker-{n}", wait=False) for n in range(5)]
    await machines[-1].condition("Ready", False, "OutOfStock", says="cpx22 server in fsn1")
    await world.hetzner.clock.sleep(20 * 60)
    assert len(creates(world)) < 40

    world.project.catalogue.restock("cpx22")
    await asyncio.gather(*(machine.provisioned() for machine in machines))


async def test_a_full_quota_is_named_and_retried(world):
    cluster = await world.cluster()
    world.project.quotas.servers = 0
    machine = await cluster.machine(wait=False)
    await machine.condition("Ready", False, "QuotaExceeded", says="raise the limit")
    world.project.quotas.servers = 1
    await machine.provisioned()


@pytest.mark.parametrize("mishap", ["lost reply", "5xx", "kill"])
async def test_a_server_whose_id_was_never_saved_is_adopted(world, mishap):
    cluster = await world.cluster()
    if mishap == "lost reply":
        world.project.faults.lose_reply("POST /servers")
    elif mishap == "5xx":
        world.project.faults.fail("POST /servers", "timeout", applied=True)
    else:
        world.project.faults.after("POST /servers", lambda _: world.controller.restart())
    machine = await cluster.machine()
    assert len(creates(world)) == 1
    assert await machine.field("spec.providerID") == f"hcloud://{machine.server.id}"


async def test_a_server_whose_id_was_never_saved_goes_with_its_machine(world):
    cluster = await world.cluster()
    world.project.faults.after("POST /servers", lambda _: world.controller.kill())
    machine = await cluster.machine(wait=False)
    await eventually(lambda: world.project.servers and not world.controller.running)
    await machine.delete(wait=False)
    await world.controller.start()
    await machine.gone()
    assert not world.project.servers


@pytest.mark.parametrize("labels", [{}, {"caph-cluster-demo": "owned", "machine.caph-name": "worker"}])
async def test_a_foreign_server_of_the_same_name_is_neither_adopted_nor_deleted(world, labels):
    cluster = await world.cluster()
    foreign = world.project.add_server("worker", labels=dict(labels))
    machine = await cluster.machine("worker", wait=False)
    await machine.condition("Ready", False, "NameTaken", says=str(foreign.id))
    await machine.delete()
    assert (foreign.status, foreign.labels) == ("running", labels)


@pytest.mark.world(flags=["--sync-period=600m"])
async def test_a_worker_that_arrives_after_its_cluster_inherits_its_server_at_once(world):
    old = world.project.add_server("old", labels={"caph-cluster-demo": "owned", "machine.caph-name": "old"})
    cluster = await world.cluster(spec={"hcloudNetwork": None})
    await cluster.condition("Ready")
    await world.hetzner.clock.sleep(20)
    await cluster.machine("old", {"providerID": f"hcloud://{old.id}"})
    assert (old.labels["caph-namespace"], creates(world)) == (world.namespace, [])


async def test_a_provider_id_does_not_make_a_foreign_server_ours(world):
    foreign = world.project.add_server("database")
    cluster = await world.cluster()
    machine = await cluster.machine("thief", {"providerID": f"hcloud://{foreign.id}"}, wait=False)
    await machine.condition("Ready", False, "ServerNotOwned")
    await machine.delete()
    assert not world.project.requests.writes.matching(f"* /servers/{foreign.id}*")


@pytest.mark.world(speed=100)
@pytest.mark.parametrize(
    ("action", "stays"),
    [("create_server", True), ("create_server", False), ("start_server", True), ("attach_to_network", True)],
)
async def test_a_failed_action_ends_in_one_running_server_in_its_network(world, action, stays):
    cluster = await world.cluster()
    world.project.switches.failed_create_stays = stays
    world.project.fail_action(action)
    machine = await cluster.machine()
    assert len(world.project.servers) == 1
    assert machine.server.status == "running"
    assert machine.server.private_ips


@pytest.mark.world(speed=200)
async def test_a_server_that_never_starts_is_deleted_and_replaced(world):
    cluster = await world.cluster()
    failure = world.project.fail_action("start_server", count=None)
    machine = await cluster.machine(wait=False)
    first = await eventually(lambda: list(world.project.servers))
    await eventually(lambda: first[0] not in world.project.servers)
    assert await machine.field("spec.providerID") is None
    assert len(world.project.requests.matching("POST /servers/*/poweron")) < 30
    world.project.actions.failures.remove(failure)
    await machine.provisioned()


@pytest.mark.world(speed=200)
async def test_a_server_whose_power_on_always_errs_is_replaced_too(world):
    cluster = await world.cluster()
    world.project.fail_action("start_server")
    world.project.faults.fail("POST /servers/*/actions/poweron", "server_error", count=None)
    await cluster.machine()
    assert (len(creates(world)), len(world.project.servers)) == (2, 1)


@pytest.mark.world(speed=200)
async def test_a_server_that_started_while_it_could_not_be_read_is_kept(world):
    cluster = await world.cluster()

    async def go_blind(_):
        world.project.faults.fail("GET /servers*", "server_error", count=None)

    world.project.faults.after("POST /servers", go_blind)
    machine = await cluster.machine(wait=False)
    await machine.condition("ServerCreated")
    await world.hetzner.clock.sleep(15 * 60)
    world.project.faults.clear()
    await machine.provisioned()
    assert not world.project.requests.matching("DELETE /servers/*")


async def test_the_status_rests_while_a_failed_servers_successor_is_sold_out(world):
    cluster = await world.cluster()
    world.project.switches.failed_create_stays = False
    world.project.fail_action("create_server")

    async def sell_out(_):
        world.project.catalogue.sell_out("cpx22")

    world.project.faults.after("POST /servers", sell_out)
    machine = await cluster.machine(wait=False)
    await machine.condition("Ready", False, "OutOfStock")
    await consistently(lambda: machine.condition("Ready", False, "OutOfStock", timeout=0))


@pytest.mark.world(flags=["--sync-period=600m"])
async def test_a_server_that_was_seen_off_is_ready_again_soon_after_its_start(world):
    machine = await (await world.cluster()).machine()
    ready = {"type": "NodeReady", "status": "True", "reason": "NodeReady", "message": ""}
    await machine.owner.patch_status({"conditions": [ready | {"lastTransitionTime": "2027-01-01T00:00:00Z"}]})
    world.project.power_off(machine.server)
    await world.controller.restart()
    await machine.condition("Ready", False, "ServerNotRunning")
    await world.hetzner.clock.sleep(10)
    world.project.power_on(machine.server)
    await machine.condition("Ready")


async def test_a_server_is_shut_down_before_it_is_deleted(world):
    machine = await (await world.cluster()).machine()
    server, states = machine.server, []

    async def note(_):
        states.append(server.status)

    world.project.faults.before("DELETE /servers/*", note)
    await machine.delete()
    assert states == ["off"]
    assert not world.project.servers


@pytest.mark.parametrize("state", ["hung", "off", "initializing", "migrating", "unknown"])
async def test_a_server_in_any_state_is_gone_in_bounded_time(world, state):
    cluster = await world.cluster()
    if state == "initializing":
        world.project.timings.boot = (40, 40)
    machine = await cluster.machine(wait=state != "initializing")
    server = (await eventually(lambda: list(world.project.servers.values())))[0]
    server.ignores_shutdown = True
    if state not in ("hung", "initializing"):
        server.status = state
    await machine.delete()
    assert not world.project.servers
    assert len(world.project.requests.matching("POST /servers/*/shutdown")) <= 1


@pytest.mark.world(speed=100)
async def test_a_server_whose_shutdown_always_fails_is_deleted_after_some_tries(world):
    machine = await (await world.cluster()).machine()
    fault = world.project.faults.fail("POST /servers/*/shutdown", "server_error", count=None)
    await machine.delete()
    assert not world.project.servers
    assert 0 < len(fault.hits) < 30


async def test_a_protected_server_keeps_running_until_its_protection_is_lifted(world):
    machine = await (await world.cluster()).machine()
    machine.server.protected = True
    await world.hetzner.clock.sleep(6)
    await machine.delete(wait=False)
    await machine.condition("Ready", False, "ResourceProtected")
    assert machine.server.status == "running"
    machine.server.protected = False
    await machine.gone()


@pytest.mark.world(flags=["--sync-period=30s"])
async def test_a_server_that_is_gone_is_not_made_again_but_handed_to_cluster_api(world):
    machine = await (await world.cluster()).machine()
    id = machine.server.id
    world.project.delete_server(machine.server)
    await machine.condition("Ready", False, "ServerNotFound", says=str(id))
    assert REMEDIATE in await machine.owner.field("metadata.annotations")
    assert world.project.requests.matching(f"GET /servers/{id}")[-1].status == 404
    assert len(creates(world)) == 1
    await machine.delete()


@pytest.mark.world(speed=1000, flags=["--sync-period=5m"])
@pytest.mark.parametrize(
    "trouble", ["rate_limit_exceeded", "server_error", "unauthorized", "cut off", "proxy 404"]
)
async def test_an_hour_of_failed_lookups_fails_and_removes_nothing(world, trouble):
    cluster = await world.cluster()
    machine = await cluster.machine("first", control_plane=True)
    await cluster.wait_field("status.controlPlaneLoadBalancer.targets")
    await cluster.condition("Ready")
    faults = world.project.faults
    if trouble == "cut off":
        faults.cut_off("GET *", count=None)
    elif trouble == "proxy 404":
        faults.reply("GET *", 404, count=None)
    else:
        faults.fail("GET *", trouble, count=None)
    await machine.condition("HetznerAPIReachable", False)
    world.project.requests.clear()
    await world.hetzner.clock.sleep(3600)

    await machine.condition("Ready", timeout=0)
    await cluster.condition("Ready", trouble != "unauthorized", timeout=0)
    assert REMEDIATE not in await machine.owner.field("metadata.annotations", {})
    assert world.project.requests.writes == []
    assert len(world.project.requests) < 200
    faults.clear()
    await machine.wait(lambda obj: "HetznerAPIReachable" not in str(dig(obj, "status.conditions")))


@pytest.mark.parametrize(
    ("server_type", "cpu", "memory", "architecture"),
    [("cax21", "4", "8G", "arm64"), ("cpx22", "2", "4G", "amd64"), ("cx00 cpx22", "2", "4G", "amd64")],
)
async def test_a_template_tells_the_autoscaler_what_it_would_get(
    world, server_type, cpu, memory, architecture
):
    cluster = await world.cluster()
    first, *fallbacks = server_type.split()
    spec = {"type": first, "fallbackTypes": fallbacks, "imageName": "ubuntu-24.04"}
    template = await world.create(
        {
            "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1",
            "kind": "HCloudMachineTemplate",
            "metadata": {
                "name": "pool",
                "ownerReferences": [await cluster.owner.reference(controller=False)],
            },
            "spec": {"template": {"spec": spec}},
        }
    )
    assert await template.wait_field("status.nodeInfo") == {
        "architecture": architecture,
        "operatingSystem": "linux",
    }
    assert await template.field("status.capacity") == {
        "cpu": cpu,
        "memory": memory,
        "ephemeral-storage": "80G",
    }
