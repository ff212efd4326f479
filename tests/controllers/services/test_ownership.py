"""Whose a load balancer is, and what becomes of it."""

import copy

from caph.api.annotations import KEEP
from tests.harness import eventually
from tests.harness.services import SERVICE_UID, add_service


async def test_another_owners_load_balancer_is_never_taken(world, site):
    first = await site.service("first", {"name": "shared"})
    await first.served()
    neighbour = await world.cluster("neighbour", workload=True)
    world.project.add_load_balancer("elsewhere", labels={SERVICE_UID: "of-a-cluster-with-hccm"})
    await world.controller.restart()
    own = await site.service("own")
    await own.served()
    world.project.requests.clear()

    await own.annotate({"name": "shared"})
    await own.told("LoadBalancerInUse")
    rivals = [
        (await site.service("second", {"name": "shared"}), first.uid),
        (await site.service("api", {"name": site.api_balancer.name}), "API load balancer"),
        (await site.service("foreign", {"name": "elsewhere"}), "of-a-cluster-with-hccm"),
        (
            await add_service(world, neighbour.workload, "first", {"name": "shared"}),
            f"{world.namespace}/demo",
        ),
    ]
    for service, owner in rivals:
        await service.told("LoadBalancerInUse", owner)
        await service.delete()
    assert not world.project.requests.writes


async def test_two_services_that_name_a_free_load_balancer_at_once_do_not_both_get_it(world, site):
    balancer = world.project.add_load_balancer("free")
    await world.controller.kill()
    services = [await site.service(f"rival-{port}", {"name": "free"}, ports=[port]) for port in (80, 81)]
    await world.controller.start()
    await eventually(lambda: balancer.services)
    winner, loser = sorted(services, key=lambda service: service.balancer is None)
    await loser.told("LoadBalancerInUse", winner.uid)
    assert list(balancer.services) == list(winner.node_ports)


async def test_the_api_load_balancer_survives_a_service_that_hccm_let_label_it(world, site):
    await world.controller.kill()
    finalizers = {"finalizers": ["service.kubernetes.io/load-balancer-cleanup"]}
    web = await site.service(given={"name": site.api_balancer.name}, metadata=finalizers)
    site.api_balancer.labels[SERVICE_UID] = web.uid
    world.project.requests.clear()
    await world.controller.start()
    await web.told("LoadBalancerInUse", "API load balancer")
    await web.delete()
    assert not world.project.requests.writes


async def test_a_lent_load_balancer_keeps_what_others_put_there_and_is_given_back(world, site):
    database = world.project.add_server("database")
    lent = world.project.add_load_balancer(
        "lent", ports={6443: 6443}, servers=[database], labels={"team": "a"}
    )
    before = copy.deepcopy((lent.services, lent.targets, lent.labels))
    web = await site.service(given={"name": "lent"}, ports=[80, 6443])
    await web.told("PortInUse", "6443")
    assert (lent.services, lent.targets, lent.labels) == before

    await web.patch_spec({"ports": [{"port": 80}]})
    assert await web.served() is lent
    second, _ = await site.node("two")
    await site.first_node.delete()
    await web.targets(database, second)
    await web.patch_spec({"ports": [{"port": 443}]})
    await eventually(lambda: set(lent.services) == {443, 6443})

    await web.delete()
    assert lent.id in world.project.load_balancers and (lent.services, lent.targets, lent.labels) == before


async def test_a_listener_that_the_lender_has_just_added_is_not_taken(world, site):
    lent = world.project.add_load_balancer("lent")
    web = await site.service(given={"name": "lent"})
    await web.served()
    lent.services |= world.project.add_load_balancer("model", ports={443: 8443}).services
    await web.patch_spec({"ports": [{"port": 443}]})
    await web.told("PortInUse", "443")
    await web.delete()
    assert {port: each.destination_port for port, each in lent.services.items()} == {443: 8443}


async def test_a_misspelt_keep_annotation_keeps_the_address(world, site):
    web = await site.service()
    balancer = await web.served()
    await web.annotate({KEEP.replace("load-balancer", "loadbalancer"): "true"})
    await web.delete()
    assert balancer.id in world.project.load_balancers


async def test_a_kept_or_protected_load_balancer_outlives_its_service_and_serves_the_next(world, site):
    kept = await site.service("kept", {"name": "kept", KEEP: "true"})
    protected = await site.service("protected", {"name": "protected"})
    mistyped = await site.service("mistyped")
    balancers = [await service.served() for service in (kept, protected, mistyped)]
    addresses = await kept.addresses()
    await mistyped.annotate({KEEP: "ture"})
    await world.controller.kill()
    protected.balancer.protected = True
    await world.controller.start()
    for service in (kept, protected, mistyped):
        await service.delete()
    for balancer in balancers:
        assert balancer.id in world.project.load_balancers
        assert (balancer.labels, balancer.services, balancer.targets) == ({}, {}, [])

    successor = await site.service("successor", {"name": "kept"})
    assert await successor.addresses() == addresses
    await successor.targets(site.server)


async def test_a_service_takes_up_what_a_forcibly_deleted_one_left(world, site):
    old = await site.service("old", {"name": "shop"})
    balancer = await old.served()
    await world.controller.kill()
    await old.patch({"metadata": {"finalizers": None}})
    await old.delete()
    await world.controller.start()
    new = await site.service("new", {"name": "shop"}, ports=[443])
    assert await new.served() is balancer and list(balancer.services) == [443]
    await new.delete()
    assert balancer.id not in world.project.load_balancers


async def test_load_balancers_and_certificates_go_with_a_cluster_whose_api_is_down(world, site):
    managed = {
        "protocol": "https",
        "certificate-type": "managed",
        "http-managed-certificate-domains": "a.example",
    }
    await (await site.service("web", managed | {"use-private-ip": "true"}, ports=[443])).served()
    service = await site.service("kept", managed, ports=[443])
    kept = await service.served()
    await service.annotate({KEEP: "true", "protocol": "a mistake that must not hold up the other annotation"})
    await eventually(lambda: "caph-keep" in kept.labels)
    world.project.delete_server(site.server)
    await site.workload.link.stop()
    await site.cluster.delete()
    assert list(world.project.load_balancers.values()) == [kept]
    assert (kept.labels, kept.services, kept.targets) == ({}, {}, [])
    assert not world.project.certificates and not world.project.networks


async def test_the_clusters_defaults_neither_open_nor_resize_a_lent_load_balancer(world, site):
    lent = world.project.add_load_balancer(
        "lent", load_balancer_type="lb21", network=site.network, ports={5432: 5432}, public_interface=False
    )
    defaults = {"disablePublicNetwork": False, "type": "lb11", "algorithmType": "least_connections"}
    await site.configure(loadBalancers=defaults)
    assert (await (await site.service("own")).served()).algorithm == "least_connections"
    web = await site.service(given={"name": "lent"})
    assert await web.addresses() == lent.private_ips
    assert [(target.value, target.use_private_ip) for target in lent.targets] == [(site.server.id, True)]
    state = lent.public_interface, lent.load_balancer_type.name, lent.algorithm
    assert state == (False, "lb21", "round_robin")

    await web.annotate({"disable-public-network": "false"})
    await eventually(lambda: lent.public_interface)


async def test_a_private_default_neither_cuts_off_a_lender_nor_is_ignored(world, site):
    shared = world.project.add_load_balancer("shared", ports={5432: 5432})
    empty = world.project.add_load_balancer("empty")
    await site.configure(loadBalancers={"disablePublicNetwork": True})
    await world.controller.restart()
    web = await site.service(given={"name": "shared"})
    await web.told("PublicInterfaceInUse", "disable-public-network")
    assert shared.public_interface and list(shared.services) == [5432]
    await (await site.service("other", {"name": "empty"})).served()
    assert not empty.public_interface
    await web.annotate({"disable-public-network": "false"})
    assert await web.served() is shared
