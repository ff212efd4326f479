"""The ClusterClass's variables for networks, firewalls and server types, under real Cluster API."""

from caph.sandbox.install import documents
from tests.clusters.running import render, running
from tests.harness import eventually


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
        "clusterLoadBalancerExtraServices": [{"listenPort": 8132, "destinationPort": 8132}],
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
    (ours,) = [wall for wall in project.firewalls_of(worker) if wall.name != "office"]
    assert len(project.firewalls_of(worker)) == 2
    assert {"6443", "10250", "8132", "22"} <= {rule.port for rule in ours.rules}

    cluster["spec"]["topology"]["variables"].append({"name": "replaceFirewallRules", "value": True})
    await management.kube.apply(cluster)
    await eventually(lambda: {rule.port for rule in ours.rules} == {"8132", "22"})
