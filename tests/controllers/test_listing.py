"""A project's listing against the simulated Cloud API, with no Kubernetes."""

import pytest

from caph import clock
from caph.hetzner.project import Project
from caph.hetzner.transport import Transport
from caph.sandbox.hetzner import Hetzner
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
