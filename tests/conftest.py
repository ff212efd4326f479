"""Fixtures of the controller tier. The logic is in `tests/harness`, imported only when a test needs it."""

import pytest

LOG_LINES_SHOWN = 80


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "world(speed, flags, env, start, timings): options of the `world` fixture"
    )


@pytest.fixture(scope="session")
async def stage(tmp_path_factory):
    from tests.harness.stage import WARM, Stage

    async with Stage(tmp_path_factory.mktemp("stage"), WARM) as stage:
        yield stage


@pytest.fixture
async def world(stage, request):
    from tests.harness import World

    options = {}
    for marker in reversed(list(request.node.iter_markers("world"))):
        options |= marker.kwargs
    async with World(stage, **options) as world:
        yield world
        for controller in world.controllers:
            controller.check()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Show the end of each controller's log under a failed test."""
    report = yield
    if report.failed:
        for fixture in (getattr(item, "funcargs", None) or {}).values():
            for controller in getattr(fixture, "controllers", ()):
                lines = controller.log.splitlines()[-LOG_LINES_SHOWN:]
                report.sections.append((str(controller.log_file), "\n".join(lines)))
    return report
