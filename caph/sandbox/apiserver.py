"""A real etcd, and real kube-apiservers that share it."""

import os
import secrets
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import aiohttp
import yaml

from caph.sandbox import toolchain
from caph.sandbox.kube import Kube, Object
from caph.sandbox.lifetime import Lifetime
from caph.sandbox.objects import encode
from caph.sandbox.pki import KeyPair, new_key
from caph.sandbox.processes import Daemon, free_port

USUAL_HOSTS = ("127.0.0.1", "localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc")
# Go collects garbage less often: more memory for less of the processor.
THRIFTY_GO = {"GOGC": os.environ.get("GOGC", "200")}


async def answers(url: str) -> bool:
    """Whether a plain HTTP health endpoint says yes."""
    try:
        async with aiohttp.request("GET", url) as reply:
            return reply.ok
    except aiohttp.ClientError:
        return False


@asynccontextmanager
async def run_etcd(folder: Path) -> AsyncIterator[str]:
    """Run etcd and give its URL."""
    url, peer_url = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    daemon = await Daemon.start(
        folder / "etcd.log",
        await toolchain.kubernetes() / "etcd",
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={url}",
        f"--advertise-client-urls={url}",
        f"--listen-peer-urls={peer_url}",
        "--unsafe-no-fsync",
        env={"ETCD_UNSUPPORTED_ARCH": "arm64"},
        ready=partial(answers, f"{url}/health"),
    )
    try:
        yield url
    finally:
        await daemon.stop()


class ApiServer(Lifetime):
    """A kube-apiserver on loopback. `kube` is its administrator, and `program` another version to run."""

    def __init__(
        self,
        folder: Path,
        etcd: str,
        ca: KeyPair | None = None,
        flags: Sequence[str] = (),
        program: Path | None = None,
    ) -> None:
        folder.mkdir(mode=0o700)
        self.folder = folder
        self.etcd = etcd
        self.prefix = f"/{folder.name}"
        self.ca = ca or KeyPair.authority("kubernetes")
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.kubeconfig = folder / "kubeconfig"
        self.token = secrets.token_hex()
        self._flags = flags
        self._program = program
        self._hosts = set(USUAL_HOSTS)
        self._key = new_key()
        self._daemon: Daemon | None = None
        self.kube = Kube(self.url, self.ca.certificate, self.token)
        self.certify(())
        (folder / "ca.crt").write_text(self.ca.certificate)
        (folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self.kubeconfig.write_text(self.kubeconfig_for({"token": self.token}))

    def certify(self, hosts: Iterable[str]) -> None:
        """Add names or addresses to the serving certificate, which the server then reloads."""
        self._hosts.update(hosts)
        self.ca.issue("kube-apiserver", hosts=sorted(self._hosts), key=self._key).write(self.folder)

    def kubeconfig_for(self, user: Object, url: str = "", namespace: str = "default") -> str:
        cluster = {"server": url or self.url, "certificate-authority-data": encode(self.ca.certificate)}
        context = {"cluster": "sandbox", "user": "sandbox", "namespace": namespace}
        return yaml.safe_dump(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "sandbox", "cluster": cluster}],
                "users": [{"name": "sandbox", "user": user}],
                "contexts": [{"name": "sandbox", "context": context}],
                "current-context": "sandbox",
            }
        )

    def webhook(self, port: int, path: str) -> Object:
        """The `clientConfig` of a local webhook that serves with the certificate in `folder`."""
        return {"url": f"https://127.0.0.1:{port}{path}", "caBundle": encode(self.ca.certificate)}

    async def service_account_kubeconfig(self, namespace: str, name: str, url: str = "") -> Path:
        """A kubeconfig file with the rights of that ServiceAccount."""
        path = await self.kube.within(namespace).path("ServiceAccount", f"{name}/token")
        reply = await self.kube.request("POST", path, {"spec": {"expirationSeconds": 365 * 24 * 3600}})
        file = self.folder / f"{name}.kubeconfig"
        file.write_text(self.kubeconfig_for({"token": reply["status"]["token"]}, url, namespace))
        return file

    async def start(self) -> None:
        """Start the process, unless it runs. What it stored before a stop is still there."""
        if self._daemon is None:
            program = self._program or await toolchain.kubernetes() / "kube-apiserver"
            log = self.folder.parent / f"{self.folder.name}-apiserver.log"
            self._daemon = await Daemon.start(
                log, program, *self._arguments(), env=THRIFTY_GO, ready=self._ready
            )

    async def stop(self) -> None:
        daemon, self._daemon = self._daemon, None
        if daemon:
            await daemon.stop()

    async def close(self) -> None:
        await self.stop()
        await self.kube.aclose()

    async def _open(self) -> None:
        await self.start()

    async def _ready(self) -> bool:
        # This Service is the last thing that a new server makes for itself.
        return await self.kube.ready() and await self.kube.find("Service", "kubernetes") is not None

    def _arguments(self) -> list[str]:
        return [
            f"--etcd-servers={self.etcd}",
            f"--etcd-prefix={self.prefix}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={self.folder / 'tls.crt'}",
            f"--tls-private-key-file={self.folder / 'tls.key'}",
            f"--client-ca-file={self.folder / 'ca.crt'}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            f"--service-account-key-file={self.folder / 'tls.key'}",
            f"--service-account-signing-key-file={self.folder / 'tls.key'}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            # Nothing here makes the `default` ServiceAccount that this plugin demands of every Pod.
            "--disable-admission-plugins=ServiceAccount",
            # This etcd cannot report the progress of a watch, which streaming lists need.
            "--feature-gates=WatchList=false",
            *self._flags,
        ]
