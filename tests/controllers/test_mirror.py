"""The cache of a workload cluster's objects, against a real API server."""

import pytest

from caph.api.core import Namespace
from caph.kube import kubeconfig
from caph.kube.client import KubeError
from caph.kube.mirror import Mirror
from tests.harness import manifest

pytestmark = pytest.mark.world(start=False)


@pytest.fixture
async def workload(world):
    return await world.workload()


@pytest.fixture
async def kube(workload):
    kube = kubeconfig.connect(workload.kubeconfig(), "demo-kubeconfig")
    yield kube
    await kube.close()


async def test_a_copy_from_before_a_new_listing_cannot_overwrite_a_later_change(workload, kube):
    handle, mirror = await workload.create(manifest("v1", "Namespace", "shop")), Mirror(kube, Namespace)
    async with mirror.running():
        stale = mirror.peek(("", "shop"))
    await handle.annotate({"owner": "them"})
    mirror.filled.clear()
    async with mirror.running():
        with pytest.raises(KubeError) as refusal:
            await mirror.annotate(stale, {"owner": "us"}, exclusive=True)
    assert (refusal.value.status, await handle.field("metadata.annotations")) == (409, {"owner": "them"})


async def test_a_404_in_plain_text_is_named_and_proves_no_absence(kube):
    with pytest.raises(KubeError, match="HTTP 404"):
        await kube.get("/apis/example.com/v1/things/one")
