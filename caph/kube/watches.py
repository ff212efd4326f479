"""kopf, as a source of watch events. With only `on.event` handlers it writes nothing to any object."""

import asyncio
import contextlib
import logging
import threading
from concurrent.futures import Future, InvalidStateError
from typing import Any, Self

import kopf

from caph.kube.cache import Cache
from caph.kube.client import load_configuration, proxy_for
from caph.kube.secrets import SELECTOR

log = logging.getLogger(__name__)

_SHUTDOWN_SECONDS = 2


class Watches:
    """Feeds the caches for as long as it is entered. `interrupted` is set when events may be missing."""

    def __init__(self, caches: list[Cache[Any]], kubeconfig: str | None, namespace: str | None) -> None:
        self.interrupted = asyncio.Event()
        self._caches = caches
        self._kubeconfig = kubeconfig
        self._namespace = namespace
        self._loop = asyncio.get_running_loop()
        self._stop: Future[None] = Future()

    @property
    def running(self) -> bool:
        return not self._stop.done()

    async def __aenter__(self) -> Self:
        # kopf gets a thread of its own: on our loop it would take our signals and cancel our tasks.
        self._thread = threading.Thread(target=self._run, name="kopf", daemon=True)
        self._thread.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        """Waits only briefly, since nothing may depend on kopf's shutdown, which can hang after a failure."""
        self._end()
        await asyncio.to_thread(self._thread.join, _SHUTDOWN_SECONDS)

    def _end(self) -> None:
        with contextlib.suppress(InvalidStateError):
            self._stop.set_result(None)
            self._loop.call_soon_threadsafe(self.interrupted.set)

    def _run(self) -> None:
        try:
            asyncio.run(self._operate())
        except Exception as error:
            log.warning(f"kopf ended with {type(error).__name__}")

    async def _operate(self) -> None:
        try:
            roots = await kopf.spawn_tasks(
                registry=self._registry(),
                settings=_settings(),
                standalone=True,
                clusterwide=not self._namespace,
                namespaces=[self._namespace] if self._namespace else [],
                stop_flag=self._stop,
            )
            await asyncio.wait(roots, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._end()
        # When one watcher fails, kopf cancels the others along with helpers that they then wait for.
        for task in asyncio.all_tasks():
            if task.get_name().startswith("watcher for"):
                task.cancel()
        await kopf.run_tasks(roots)

    def _registry(self) -> kopf.OperatorRegistry:
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(self._login)
        for cache in self._caches:
            group, _, version = cache.kind.api_version.rpartition("/")
            name = cache.kind.plural()
            kopf.on.event(group, version, name, id=name, param=cache, registry=registry)(self._on_event)
        return registry

    async def _on_event(self, *, event: kopf.RawEvent, param: Any = None, **_: Any) -> None:
        self._loop.call_soon_threadsafe(self._take, param, event)

    def _take(self, cache: Cache[Any], event: kopf.RawEvent) -> None:
        cache.observe(event["object"], event["type"] == "DELETED")
        if event["type"] is None:  # From a listing, which follows a break in the watch.
            self.interrupted.set()

    async def _login(self, **_: Any) -> kopf.ConnectionInfo:
        """Reads the credentials anew each time: kopf calls this when a token has been rotated."""
        configuration = await load_configuration(self._kubeconfig)
        header = await configuration.get_api_key_with_prefix("BearerToken") or ""
        scheme, _space, token = header.partition(" ")
        return kopf.ConnectionInfo(
            server=configuration.host,
            ca_path=configuration.ssl_ca_cert,
            insecure=not configuration.verify_ssl,
            scheme=scheme or None,
            token=token or None,
            certificate_path=configuration.cert_file,
            private_key_path=configuration.key_file,
            proxy_url=proxy_for(configuration),
        )


class _NoDiffs(kopf.AnnotationsDiffBaseStorage):
    """Spares kopf a deep copy of each event, made for change handlers, of which we have none."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.queueing.idle_timeout = 0.5
    settings.process.ultimate_exiting_timeout = None
    settings.watching.label_selectors["v1", "secrets"] = SELECTOR
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.networking.connect_timeout = 10
    settings.networking.request_timeout = 60
    # Short, since the reconcilers go by stale caches until the watches are back.
    settings.networking.error_backoffs = (1, 2, 3, 3)
    return settings
