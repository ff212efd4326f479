"""A machine that cannot become a node says why."""

import pytest

from caph.sandbox.guests import Guests
from caph.sandbox.vpn import Vpn
from tests.harness import eventually

AGENT = """#cloud-config
write_files:
  - path: /etc/rancher/k3s/config.yaml
    content: '{server: "https://10.0.0.2:6443", token: abcdef.0123456789abcdef}'
"""


@pytest.mark.parametrize(
    ("user_data", "says"),
    [("#cloud-config\nruncmd: [", "its user data cannot be read"), (AGENT, "It is in no private network")],
)
async def test_it_starts_no_node_and_says_why(tmp_path, caplog, user_data, says):
    guests = Guests(tmp_path, "no etcd", Vpn(lambda *_: None))
    await guests.boot(user_data, "worker", "127.0.0.9", private_ips=[])
    await eventually(lambda: "worker starts no node" in caplog.text and says in caplog.text)
    await guests.close()
