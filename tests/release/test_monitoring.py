"""The alert rules in a real Prometheus, scraping the real controller."""

import re
from functools import partial

import aiohttp
import pytest
import yaml

from caph.sandbox import toolchain
from caph.sandbox.apiserver import answers
from caph.sandbox.processes import Daemon, free_port
from tests.harness.waiting import eventually
from tests.release.tools import ROOT, kustomized, of_kind

RULES = yaml.safe_load((ROOT / "config/monitoring/alerts.yaml").read_text())["spec"]


@pytest.fixture
async def prometheus(world, tmp_path):
    """A function that reads Prometheus's HTTP API."""
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(RULES))
    configuration = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [
            {"job_name": "caph", "static_configs": [{"targets": [world.controller.metrics_address]}]}
        ],
    }
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(configuration))
    address = f"127.0.0.1:{free_port()}"
    daemon = await Daemon.start(
        tmp_path / "prometheus.log",
        await toolchain.conda("prometheus==2.34.0") / "prometheus",
        f"--config.file={tmp_path / 'prometheus.yaml'}",
        f"--storage.tsdb.path={tmp_path / 'data'}",
        f"--web.listen-address={address}",
        ready=partial(answers, f"http://{address}/-/ready"),
    )

    async def read(path):
        async with aiohttp.request("GET", f"http://{address}/api/v1/{path}") as reply:
            return (await reply.json())["data"]

    yield read
    await daemon.stop()


async def test_alerts_follow_the_controller(world, prometheus):
    async def active(*expected):
        (group,) = (await prometheus("rules"))["groups"]
        assert {rule["health"] for rule in group["rules"]} == {"ok"}
        assert {rule["name"] for rule in group["rules"] if rule["alerts"]} == set(expected)
        return True

    async def every_metric_exists():
        used = set(re.findall(r"\bcaph_\w+", str(RULES)))
        assert used <= set(await prometheus("label/__name__/values"))
        return True

    machine = await (await world.cluster()).machine(user_data=None, wait=False)
    await eventually(every_metric_exists)
    await eventually(active)

    waiting = await machine.condition("Ready", False, "WaitingForBootstrapData")
    await machine.patch_status({"conditions": [waiting | {"lastTransitionTime": "2020-01-01T00:00:00Z"}]})
    await eventually(partial(active, "CaphObjectStuck"))
    await machine.delete()

    world.project.budget.remaining = 40
    await world.cluster("thrifty", wait=False)
    await eventually(partial(active, "CaphBudgetLow"))

    await world.secret.patch({"stringData": {"hcloud": "x" * 64}})
    await eventually(partial(active, "CaphBudgetLow", "CaphCredentialsRefused"))

    await world.controller.kill()

    async def down():
        return "CaphDown" in str(await prometheus("alerts"))

    await eventually(down)


async def test_service_monitor_reaches_the_managers_metrics_port():
    monitoring = await kustomized("monitoring")
    (service,), (monitor,) = of_kind(monitoring, "Service"), of_kind(monitoring, "ServiceMonitor")
    (deployment,) = of_kind(await kustomized("default"), "Deployment")
    pod = deployment["spec"]["template"]
    (port,), (container,) = service["spec"]["ports"], pod["spec"]["containers"]

    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"] == [{"port": port["name"]}]
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    (number,) = [it["containerPort"] for it in container["ports"] if it["name"] == port["targetPort"]]
    assert f"--metrics-bind-address=:{number}" in container["args"]


def test_every_metric_and_alert_is_documented():
    source = "".join(file.read_text() for file in (ROOT / "caph").rglob("*.py"))
    metrics = re.findall(r'(?:Counter|Gauge|GaugeMetricFamily|Histogram)\(\s*"(caph_\w+)"', source)
    alerts = [rule["alert"] for rule in RULES["groups"][0]["rules"]]
    page = (ROOT / "docs/monitoring.md").read_text()
    assert metrics
    assert [name for name in [*metrics, *alerts] if f"`{name}`" not in page] == []
