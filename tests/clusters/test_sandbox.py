"""`caph sandbox`, the ways in which it and `caph demo` end, and the simulated nodes."""

import re
import signal
import textwrap
from pathlib import Path

from caph.sandbox.processes import output_of
from tests.harness import Handle, eventually, manifest
from tests.harness.commands import caph, processes_of, rest_of_output
from tests.harness.handles import Node

PATIENCE = 600


async def test_the_printed_commands_give_ready_nodes_and_ctrl_c_leaves_nothing(tmp_path):
    temporary = tmp_path / ("too-deep-for-a-socket-" * 4)
    temporary.mkdir()
    async with caph(temporary, "sandbox") as sandbox:
        printed = (await sandbox.stdout.readuntil(b"stops everything.")).decode()
        source, *commands = textwrap.dedent(re.search(r"(?s)\n\n(  source.*)\n\n", printed)[1]).splitlines()
        wait = f"kubectl wait cluster my-cluster --for=condition=Available --timeout={PATIENCE}s"
        script = [f"cd {tmp_path}", source, *commands[:2], wait, *commands[2:]]
        output = await output_of("bash", "-e", "-o", "pipefail", "-c", "\n".join(script))
        assert re.search(r"my-cluster-control-plane-\w+ +Ready +control-plane", output), output
        assert re.search(r"my-cluster-md-0-\S+ +Ready", output), output
        sandbox.send_signal(signal.SIGINT)
        assert (await rest_of_output(sandbox)).strip() == ""
    assert sandbox.returncode == 130
    await eventually(lambda: not processes_of(temporary))
    assert not list(temporary.iterdir())


async def test_no_process_outlives_a_killed_sandbox(tmp_path):
    async with caph(tmp_path, "sandbox") as sandbox:
        await sandbox.stdout.readuntil(b"stops everything.")
        assert len(processes_of(tmp_path)) > 5
        sandbox.kill()
    await eventually(lambda: not processes_of(tmp_path))


async def test_a_demo_past_its_time_fails_and_names_what_is_stuck(tmp_path):
    async with caph(tmp_path, "demo", "--cloud-only", "--timeout=0.1") as demo:
        output = await rest_of_output(demo)
    assert demo.returncode == 1, output
    assert "MachineDeployment/demo-md-0: 0 of 3 ready" in output.partition("Stuck after 0.1 s:")[2]
    assert (Path(re.search(r"logs are kept in (.*)\.", output)[1]) / "management-1-caph.log").exists()


async def test_a_folder_that_holds_anything_is_refused(tmp_path):
    (tmp_path / "thesis").write_text("mine")
    async with caph(tmp_path, "sandbox", f"--folder={tmp_path}") as sandbox:
        assert f"{tmp_path} is not empty" in await rest_of_output(sandbox)
    assert sandbox.returncode == 2


async def test_a_picture_that_cannot_be_written_is_refused_before_the_demo(tmp_path):
    async with caph(tmp_path, "demo", f"--picture={tmp_path}/absent/demo.svg") as demo:
        assert "is not a file name in a folder that exists" in await rest_of_output(demo)
    assert demo.returncode == 2


async def test_a_node_follows_its_cni_and_its_server_and_can_be_drained(sandbox):
    management = sandbox.management
    await management.apply(await sandbox.render("demo", INSTALL_CILIUM="false"))
    server = await eventually(
        lambda: next((server for server in sandbox.project.servers.values() if "md-0" in server.name), None),
        PATIENCE,
    )
    workload = sandbox.workload("demo")
    node = Node(workload.kube, server.name)
    await node.initialized()
    await node.condition("Ready", False, says="NetworkPluginNotReady")
    await workload.install_cni()
    await node.condition("Ready", True)

    sandbox.project.power_off(server)
    await node.condition("Ready", "Unknown")
    sandbox.project.power_on(server)
    await node.condition("Ready", True)

    spec = {"nodeName": node.name, "containers": [{"name": "web", "image": "web"}]}
    pod = Handle.of(workload.kube, await workload.kube.create(manifest("v1", "Pod", "web", spec=spec)))
    await pod.condition("Ready")
    await Handle(management.kube, "Machine", server.name).wait_field("status.nodeRef", timeout=PATIENCE)
    await management.kube.patch("MachineDeployment", "demo-md-0", {"spec": {"replicas": 0}})
    await pod.gone(PATIENCE)
    await node.gone(PATIENCE)
