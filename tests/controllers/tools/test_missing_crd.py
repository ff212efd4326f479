"""A CRD that is deleted under a running controller."""

import pytest

from caph.sandbox.install import CRD
from caph.sandbox.objects import GROUP
from tests.harness import Handle, eventually


@pytest.mark.world(speed=20)
async def test_the_other_kinds_are_still_served(reinstalled, world):
    cluster = await world.cluster()
    await Handle(world.kube.within(""), CRD, f"hcloudremediations.{GROUP}").delete()
    await eventually(lambda: "The watches ended" in world.controller.log)
    machine = await cluster.machine()
    assert machine.server.status == "running"
