"""A project's listings and requests against the simulated Cloud API, with no Kubernetes."""

import asyncio
import contextlib
import ssl

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from caph import clock
from caph.hetzner.errors import CloudError
from caph.hetzner.project import Project
from caph.hetzner.resources import PlacementGroup
from caph.hetzner.transport import Transport
from caph.sandbox.hetzner import Hetzner
from caph.sandbox.pki import KeyPair
from tests.harness import eventually

SPEED = 100


@pytest.fixture
async def hetzner(monkeypatch):
    monkeypatch.setattr(clock, "speed", SPEED)
    async with Hetzner(SPEED) as hetzner:
        yield hetzner


@pytest.fixture
def project(hetzner):
    project = Project(Transport(hetzner.project.token, hetzner.cloud.endpoint, 300), 1800)
    yield project
    project.api.close()


async def test_our_own_deletions_need_no_second_proof_but_other_absences_do(hetzner, project):
    *_, theirs = [hetzner.project.add_server(name) for name in ("a", "b", "theirs")]
    ours = [await project.servers.named(name) for name in "ab"]
    hetzner.project.delete_server(theirs)
    for server in ours:
        await project.delete(server)
    await eventually(lambda: all(project.servers.was_deleted(server.id) for server in ours))
    await clock.sleep(30)
    await project.servers.load(max_age=0)

    hetzner.project.requests.clear()
    for server in (*ours, theirs):
        assert await project.servers.confirmed(server.id) is None
    assert [str(request) for request in hetzner.project.requests] == [f"GET /servers/{theirs.id}"]


async def test_a_new_server_costs_one_page_however_many_there_are(hetzner, project):
    for number in range(120):
        hetzner.project.add_server(f"old-{number}")
    await project.servers.load()
    new = hetzner.project.add_server("new")

    hetzner.project.requests.clear()
    await project.servers.read_newest()
    assert (project.servers.store.peek(new.id).name, len(hetzner.project.requests)) == ("new", 1)
    assert len(project.servers.store.all()) == 121


async def test_a_listing_that_shifts_at_every_page_is_whole_after_two_walks(hetzner, project):
    servers = [hetzner.project.add_server(f"s{number}") for number in range(150)]

    async def delete_newest(_):
        hetzner.project.delete_server(servers.pop())

    hetzner.project.faults.after("GET /servers", delete_newest, count=None)
    await project.servers.load()
    assert {server.id for server in servers} <= set(project.servers.store.known_keys())
    assert len(hetzner.project.requests) == 6


async def test_callers_share_the_failure_of_a_listing_that_will_not_hold_still(hetzner, project, monkeypatch):
    monkeypatch.setattr(clock, "speed", 1)
    servers = [hetzner.project.add_server(f"s{number}") for number in range(100)]
    hetzner.project.delete_server(servers.pop(49))  # Leaves room for an unseen ID between the pages.

    async def delete_oldest(_):
        hetzner.project.delete_server(servers.pop(0))

    hetzner.project.faults.after("GET /servers", delete_oldest, count=None)
    results = await asyncio.gather(*(project.servers.load() for _ in range(5)), return_exceptions=True)
    assert all("keep changing" in str(result) for result in results)
    assert len(hetzner.project.requests) == 4


async def test_a_server_that_cannot_be_read_holds_up_no_other(hetzner, project):
    broken, *_, sound = [hetzner.project.add_server(f"s{number}") for number in range(60)]
    await project.servers.load()
    hetzner.project.faults.fail(f"GET /servers/{broken.id}", "server_error", count=None)
    sound.labels = {"seen": "yes"}
    for server in (broken, sound):
        project.servers.poll_until(server.id, lambda current: "seen" in current.labels, "test")
    await eventually(lambda: project.servers.store.peek(sound.id).labels)
    with pytest.raises(CloudError, match="server_error"):
        await project.servers.fresh(broken.id)


async def test_a_create_whose_job_was_stopped_is_looked_up(hetzner, project):
    await project.placement_groups.load()

    async def stop(_):
        creating.cancel()

    hetzner.project.faults.after("POST /placement_groups", stop)
    creating = asyncio.create_task(project.create(PlacementGroup, {"name": "pool", "type": "spread"}))
    await asyncio.wait([creating])
    assert creating.cancelled()
    assert await project.placement_groups.named("pool")


@pytest.mark.parametrize("trusted", [False, True])
async def test_the_token_goes_only_to_a_server_with_a_trusted_certificate(trusted, tmp_path, monkeypatch):
    authority, seen = KeyPair.authority("test"), []
    authority.issue("api", hosts=["127.0.0.1"]).write(tmp_path)
    (tmp_path / "ca.crt").write_text(authority.certificate)
    for variable in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(variable, raising=False)
    if trusted:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.crt"))
    identity = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    identity.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")

    async def answer(request):
        seen.append(request.headers["Authorization"])
        return web.json_response({"servers": []})

    async with contextlib.AsyncExitStack() as exits:
        server = RawTestServer(answer)
        await server.start_server(ssl=identity)
        exits.push_async_callback(server.close)
        api = exits.enter_context(contextlib.closing(Transport("secret", str(server.make_url("/v1")), 300)))
        with contextlib.nullcontext() if trusted else pytest.raises(CloudError, match="SSLError"):
            await api.request("list servers", "GET", "/servers")
    assert seen == ["Bearer secret"] * trusted
