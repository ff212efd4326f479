"""Connections to the Cloud API that share one set of trusted certificates."""

import functools
import ssl
from typing import Any

from requests.adapters import HTTPAdapter
from requests.utils import DEFAULT_CA_BUNDLE_PATH


@functools.cache
def _context() -> ssl.SSLContext:
    return ssl.create_default_context(cafile=DEFAULT_CA_BUNDLE_PATH)


class SharedTrust(HTTPAdapter):
    """requests would load them for each connection, at 30 ms and nearly 1 MiB apiece.

    `verify` is True unless REQUESTS_CA_BUNDLE names other certificates, which are left to requests.
    """

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        return host, {**pool, "ssl_context": _context()} if verify is True else pool

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        if verify is not True:
            super().cert_verify(conn, url, verify, cert)  # type: ignore[no-untyped-call]
