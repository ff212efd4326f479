"""A simulated Hetzner with one customer: a Cloud project, a Robot account and an SSH key."""

import re

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from caph.sandbox.clock import Clock
from caph.sandbox.cloud import Cloud, Timings
from caph.sandbox.kube import Object
from caph.sandbox.lifetime import Lifetime
from caph.sandbox.objects import INFRASTRUCTURE, manifest, secret
from caph.sandbox.robot import Robot
from caph.sandbox.robot.machine import Machine

# The names that the shipped templates use.
SECRET_NAME = "hcloud"
SSH_SECRET_NAME = "robot-ssh"
SSH_KEY_NAME = "admin"
HOST_POOL = "sandbox"
# Hetzner's pace of answering, with servers that boot in seconds.
LIFELIKE = Timings(read=0.1, write=0.4, boot=(2, 4), shutdown=1, network_lock=0.4)
VLAN_SETUP = re.compile(r"(?s)type vlan id (\d+).*?ip address \w+ ([\d.]+)/")


class Hetzner(Lifetime):
    """Serves both APIs on loopback."""

    def __init__(self, speed: float = 1.0, timings: Timings | None = None) -> None:
        self.clock = Clock(speed)
        self.cloud = Cloud(clock=self.clock, timings=timings or Timings())
        self.robot = Robot(self.clock)
        self.project = self.cloud.add_project()
        self.account = self.robot.add_account()
        self.project.robot_addresses = self.account.addresses
        self.project.vswitch_ids = lambda: set(self.account.vswitches)
        key = Ed25519PrivateKey.generate()
        self.private_key = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()
        self.public_key = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
        self.project.add_ssh_key(SSH_KEY_NAME, self.public_key)

    @property
    def environment(self) -> dict[str, str]:
        """The variables that point a controller here."""
        return {
            "HCLOUD_ENDPOINT": self.cloud.endpoint,
            "ROBOT_ENDPOINT": self.robot.endpoint,
            "CAPH_SSH_PORT": str(self.robot.ssh_port),
        }

    def secrets(self) -> list[Object]:
        """The Secret with the credentials, and the one with the SSH key."""
        login = {"robot-user": self.account.user, "robot-password": self.account.password}
        key = {
            "sshkey-name": SSH_KEY_NAME,
            "ssh-publickey": self.public_key,
            "ssh-privatekey": self.private_key,
        }
        return [secret(SECRET_NAME, {"hcloud": self.project.token, **login}), secret(SSH_SECRET_NAME, key)]

    def add_host(self) -> Object:
        """Add a dedicated host with two empty disks, and return a manifest that offers both for RAID."""
        host = self.account.add_host()
        spec = {
            "serverID": host.number,
            "rootDeviceHints": {"raid": {"wwn": [disk.wwn for disk in host.disks]}},
        }
        metadata = {"labels": {"baremetal-pool": HOST_POOL}}
        return manifest(INFRASTRUCTURE, "HetznerBareMetalHost", f"host-{host.number}", metadata, spec=spec)

    def connect_to_vswitch(self, host: Machine) -> list[str]:
        """Let load balancers reach the private addresses that a booting host sets up, and return them.

        Its scripts are read, not run. A VLAN counts only if Robot has the host in that vSwitch.
        """
        vlans = {str(vswitch.vlan) for vswitch in self.account.vswitches.values() if host in vswitch.members}
        scripts = "\n".join(map(host.files.read, host.files.glob("/usr/local/sbin/*")))
        addresses = [address for vlan, address in VLAN_SETUP.findall(scripts) if vlan in vlans]
        self.project.traffic.vswitch_hosts |= dict.fromkeys(addresses, host.address)
        return addresses

    async def _open(self) -> None:
        for service in (self.robot, self.cloud):
            await service.start()
            self._exits.push_async_callback(service.stop)
