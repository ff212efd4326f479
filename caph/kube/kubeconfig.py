"""A client from a workload cluster's kubeconfig.

The library's loader would run plugins, read files and leave the private key on disk, so we take only
what is written inline.
"""

import asyncio.sslproto
import base64
import os
import ssl
from typing import Any

import yaml
from kubernetes.aio.client import Configuration

from caph.api.base import Json
from caph.errors import Waiting
from caph.kube.client import Kube

_LARGEST = 256 << 10
# In a burst, more would cost more in TLS handshakes and memory than they save.
_PARALLEL = 6
_CLUSTER_FIELDS = {"server", "certificate-authority-data", "tls-server-name", "extensions"}
_USER_FIELDS = {"client-certificate-data", "client-key-data", "token", "extensions"}

# asyncio fills a buffer of this size for each TLS connection. At its 256 KiB, the watches of a hundred
# clusters would take 125 MiB.
asyncio.sslproto.SSLProtocol.max_size = 16 << 10


def connect(kubeconfig: str, secret_name: str) -> Kube:
    try:
        return _client(*_current(kubeconfig))
    except _Refused as refusal:
        problem = str(refusal)
    except (yaml.YAMLError, ssl.SSLError, LookupError, TypeError, ValueError, AttributeError, RecursionError):
        problem = "is no valid kubeconfig"  # The error itself could quote the key.
    raise Waiting(
        "KubeconfigInvalid",
        f"The key 'value' of the Secret {secret_name} {problem}. It needs an https server, its"
        " certificate-authority-data, and an inline token or client certificate.",
    )


class _Refused(Exception):
    pass


def _current(kubeconfig: str) -> tuple[Json, Json]:
    """The cluster and the user of the current context."""
    if len(kubeconfig) > _LARGEST:
        raise _Refused(f"is larger than {_LARGEST >> 10} KiB")
    document = yaml.safe_load(kubeconfig)

    def entry(kind: str, name: Any) -> Json:
        return {item["name"]: item[kind] for item in document[f"{kind}s"]}[name]

    context = entry("context", document.get("current-context") or document["contexts"][0]["name"])
    cluster, user = entry("cluster", context["cluster"]), entry("user", context["user"])
    for fields, allowed in ((cluster, _CLUSTER_FIELDS), (user, _USER_FIELDS)):
        if others := sorted(name for name, value in fields.items() if value and name not in allowed):
            raise _Refused(f"uses {', '.join(others)[:100]}, which caph does not accept")
    if not cluster["server"].startswith("https://"):
        raise _Refused("names a server without TLS")
    return cluster, user


def _client(cluster: Json, user: Json) -> Kube:
    authority = base64.b64decode(cluster.get("certificate-authority-data") or "").decode()
    configuration = Configuration(host=cluster["server"].rstrip("/"), ca_cert_data=authority or None)
    configuration.tls_server_name = cluster.get("tls-server-name")
    configuration.disable_strict_ssl_verification = True  # Python 3.13 refuses CAs that kubectl accepts.
    if user.get("token"):
        configuration.api_key["BearerToken"] = f"Bearer {user['token'].strip()}"
    kube = Kube(configuration, _PARALLEL)
    if user.get("client-certificate-data"):
        pair = [base64.b64decode(user[name]) for name in ("client-certificate-data", "client-key-data")]
        # OpenSSL reads keys only from files, and this one exists only in memory.
        with open(os.memfd_create("client"), "wb", buffering=0) as file:
            file.write(b"\n".join(pair))
            kube.api.rest_client.ssl_context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")
    return kube
