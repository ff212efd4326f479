"""The ClusterClass's variables for networks, firewalls and server types, under real Cluster API."""

from caph.sandbox.install import documents
from tests.clusters.running import render, running


async def test_the_variables_reach_hetzner(sandbox):
    management, project = sandbox.management, sandbox.project
    company, vswitch = project.add_network("company", "172.20.0.0/16"), sandbox.account.add_vswitch()
    project.add_firewall("office")
    project.catalogue.deprecate("cpx32", "fsn1", days_left=-1)
    variables = {
        "hcloudNetwork": {
            "enabled": True,
            "existing": {"name": "company"},
            "subnetCidrBlock": "172.20.1.0/24",
        },
        "vSwitch": {"id": vswitch.id, "subnetCidrBlock": "172.20.8.0/24"},
        "firewallRules": [{"port": "22", "cidrs": ["203.0.113.7/32"]}],
        "existingFirewalls": ["office"],
        "hcloudWorkerMachineFallbackTypes": ["cx23"],
        "hcloudWorkerMachineLabels": {"team": "search"},
    }
    await management.apply(await management.render("clusterclass-quick-start.yaml", {}))
    (cluster,) = documents(await render(sandbox, "classy", "topology", HCLOUD_WORKER_MACHINE_TYPE="cpx32"))
    cluster["spec"]["topology"]["variables"] += [{"name": n, "value": v} for n, v in variables.items()]
    await management.kube.apply(cluster)
    await running(sandbox, "classy", 2)

    (worker,) = [server for server in project.servers.values() if server.labels.get("team") == "search"]
    assert (worker.server_type.name, worker.private_ips[0][:9]) == ("cx23", "172.20.1.")
    assert [subnet.vswitch_id for subnet in company.subnets] == [None, None, vswitch.id]
    ports = [[rule.port for rule in wall.rules] for wall in project.firewalls_of(worker)]
    assert sorted(ports) == [[], ["22"]]
