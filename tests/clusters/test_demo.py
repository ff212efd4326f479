"""`caph demo`, as a user runs it."""

import re
from xml.etree import ElementTree

from tests.harness import eventually
from tests.harness.commands import caph, processes_of, rest_of_output


async def test_the_demo_builds_scales_and_deletes_a_mixed_cluster(tmp_path):
    picture = tmp_path / "demo.svg"
    async with caph(tmp_path, "demo", "--timeout=600", f"--picture={picture}") as demo:
        output = await rest_of_output(demo)
    assert demo.returncode == 0, output
    assert "KubeadmControlPlane/demo-control-plane: 3 of 3 ready" in output
    assert "Ready, hrobot://" in output
    assert "7 of 7 nodes are Ready" in output
    assert "9 of 9 nodes are Ready" in output
    assert "Left behind: nothing" in output
    assert "Traceback" not in output
    await eventually(lambda: not processes_of(tmp_path))

    shown = " ".join("".join(ElementTree.parse(picture).getroot().itertext()).split())
    assert "MachineDeployment/demo-md-0 5 of 5 ready" in shown
    assert "Left behind: nothing" in shown
    assert re.findall(r'https?://[^"]*', picture.read_text()) == ["http://www.w3.org/2000/svg"]
