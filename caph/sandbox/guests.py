"""What happens inside a simulated machine: it starts a cluster or joins one."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from pathlib import Path

from caph.sandbox import userdata
from caph.sandbox.apiserver import ApiServer
from caph.sandbox.bootstrap import Bootstrap
from caph.sandbox.errors import SandboxError
from caph.sandbox.kube import Kube
from caph.sandbox.relay import Relay
from caph.sandbox.vpn import Vpn, is_loopback
from caph.sandbox.workload import PASSING_TROUBLE, Workload

WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
RETRY_SECONDS = 0.5

log = logging.getLogger(__name__)


@dataclass
class Guest:
    """An installed system. It lasts through reboots, and ends when its machine gets other user data."""

    user_data: str
    bootstrap: Bootstrap
    address: str
    private_ips: Sequence[str]
    workload: Workload | None = None
    founder: bool = False
    joined: bool = False
    life: asyncio.Task[None] | None = None


class Guests:
    """The systems of all machines, cloud or bare metal, and the `workloads` that they have made."""

    def __init__(self, folder: Path, etcd: str, vpn: Vpn) -> None:
        self.workloads: list[Workload] = []
        self._folder = folder
        self._etcd = etcd
        self._vpn = vpn
        self._guests: dict[str, Guest] = {}
        self._power = asyncio.Lock()

    async def boot(self, user_data: str, hostname: str, address: str, private_ips: Sequence[str]) -> None:
        """A machine has started. Returns at once, while the guest goes on by itself."""
        await self.halt(address)
        guest = self._guests.get(address)
        if guest is None or guest.user_data != user_data:
            try:
                bootstrap = userdata.parse(user_data, hostname)
            except Exception as error:  # It is the user's text, so anything can be wrong with it.
                log.warning("%s starts no node, since its user data cannot be read: %r", hostname, error)
                return
            if bootstrap is None:
                return
            guest = self._guests[address] = Guest(user_data, bootstrap, address, private_ips)
        guest.life = asyncio.create_task(self._live(guest))

    async def halt(self, address: str) -> None:
        guest = self._guests.get(address)
        if guest is None or guest.life is None:
            return
        life, guest.life = guest.life, None
        life.cancel()
        await asyncio.wait([life])
        if guest.workload:
            await self._stop_if_headless(guest.workload)

    async def close(self) -> None:
        for address in self._guests:
            await self.halt(address)
        for workload in self.workloads:
            await workload.stop()
            await workload.api.close()

    async def _live(self, guest: Guest) -> None:
        """Run until cancelled."""
        bootstrap = guest.bootstrap
        front = None
        try:
            workload = guest.workload = guest.workload or await self._find_cluster(guest)
            if bootstrap.control_plane:
                front = await self._serve_api(guest, workload)
            if guest.founder and not guest.joined:
                while not await self._answers(workload, workload.api.token):
                    await asyncio.sleep(RETRY_SECONDS)
                await workload.initialize()
            guest.joined = True
            workload.set_running(bootstrap, True)
            await asyncio.Event().wait()
        except SandboxError as error:
            log.warning("%s starts no node. %s", bootstrap.name, error)
        except Exception:
            log.exception("The simulated machine %s has failed", bootstrap.name)
        finally:
            if guest.workload and guest.joined:
                guest.workload.set_running(bootstrap, False)
            if front:
                await front.stop()

    async def _find_cluster(self, guest: Guest) -> Workload:
        """A new cluster, or the one at the guest's endpoint once that accepts its token."""
        bootstrap, founding = guest.bootstrap, guest.bootstrap.founding
        if not (is_loopback(bootstrap.endpoint_host) or guest.private_ips):
            raise SandboxError(f"It is in no private network, and {bootstrap.endpoint} is not on loopback.")
        workload = self._newest_at(bootstrap.endpoint)
        # All of Talos's control planes have the same data, so there the first to boot is the founder.
        if founding and not (bootstrap.token and workload and workload.founding == founding):
            folder = self._folder / f"workload-{len(self.workloads) + 1}"
            api = ApiServer(folder, self._etcd, founding.ca, ["--enable-bootstrap-token-auth"])
            api.certify([bootstrap.endpoint_host])
            self.workloads.append(Workload(api, bootstrap.endpoint, founding))
            guest.founder = True
            return self.workloads[-1]
        while not (workload and await self._answers(workload, bootstrap.token)):
            await asyncio.sleep(RETRY_SECONDS)
            workload = self._newest_at(bootstrap.endpoint)
        return workload

    def _newest_at(self, endpoint: str) -> Workload | None:
        return next((each for each in reversed(self.workloads) if each.endpoint == endpoint), None)

    async def _answers(self, workload: Workload, token: str) -> bool:
        """Whether the cluster answers at its endpoint, and accepts the token."""
        kube = Kube(f"https://{workload.endpoint}", workload.api.ca.certificate, token, proxy=self._vpn.url)
        async with aclosing(kube):
            with suppress(*PASSING_TROUBLE):
                await kube.request("POST", WHO_AM_I, {})
                return True
        return False

    async def _serve_api(self, guest: Guest, workload: Workload) -> Relay:
        """All control planes of a cluster share one kube-apiserver, each at its own address."""
        workload.api.certify([guest.bootstrap.name, guest.address, *guest.private_ips])
        async with self._power:
            await workload.start()
        front = Relay(guest.address, guest.bootstrap.api_port, ("127.0.0.1", workload.api.port))
        await front.start()
        return front

    async def _stop_if_headless(self, workload: Workload) -> None:
        async with self._power:
            running = [guest for guest in self._guests.values() if guest.life and guest.workload is workload]
            if not any(guest.bootstrap.control_plane for guest in running):
                await workload.stop()
