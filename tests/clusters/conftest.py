"""Fixtures of the cluster tier: Cluster API's real managers, and machines that boot and join."""

from functools import partial

import pytest

from caph.sandbox import controller
from caph.sandbox.hetzner import Hetzner
from caph.sandbox.sandbox import Sandbox
from tests.harness.program import run_at_speed
from tests.harness.stage import PRELOAD
from tests.harness.waiting import watchdogs

pytest.register_assert_rewrite("tests.clusters.running")


@pytest.fixture
async def sandbox(tmp_path, request):
    """A sandbox of this test's own. The `world` marker's speed, timings, flags and env apply."""
    marker = request.node.get_closest_marker("world")
    options = dict(marker.kwargs) if marker else {}
    speed = options.pop("speed", 1.0)
    hetzner = Hetzner(speed, options.pop("timings", None))
    controller.preload(PRELOAD)
    async with Sandbox(tmp_path, partial(run_at_speed, speed), hetzner, **options) as sandbox:
        watchdogs.append(sandbox.check)
        yield sandbox
        watchdogs.remove(sandbox.check)
        sandbox.check()
