"""The reference page of the Service annotations."""

from collections.abc import Iterable

from caph.api import annotations, service
from caph.api.annotations import ListenerSettings, Settings
from caph.api.base import go_name
from caph.api.markdown import table

_PAGE = """\
<!-- Written by `caph generate`. Change caph/api/annotations.py instead. -->

# Service annotations

These annotations on a Service of type LoadBalancer shape its Hetzner load balancer.
[Load balancers](load-balancers.md) explains how they work together.

A duration is like `15s` or `1m30s`, or a plain number of seconds. A bad value, or an unknown name under
either prefix, gets an `InvalidAnnotation` event. {outputs} are accepted and have no effect.

## The load balancer

Each name follows `{hetzner}`.

{balancer}

## Listeners and health checks

Each name follows `{hetzner}` and then holds for all ports, or
`{port}` and then holds for port 443 alone.

{listeners}

## caph's own

{own}

## Cluster-wide defaults

An annotation wins over its default. The fields are under `spec.cloudControllerManager.loadBalancers` of the
HetznerCluster, and the variables are for `caph ccm`.

{defaults}
"""


def render() -> str:
    fields = [field for field in Settings.model_fields if field not in ListenerSettings.model_fields]
    hetzners = [field for field in fields if annotations.annotation(field).startswith(annotations.HETZNER)]
    defaults = (
        (f"`{go_name(field)}`", f"`{service.variable(field)}`", _short(service.annotation_of(field)))
        for field in service.LoadBalancerDefaults.model_fields
        if field != "enabled"
    )
    return _PAGE.format(
        hetzner=annotations.HETZNER,
        port=annotations.port_prefix(443),
        outputs=", ".join(map(_short, annotations.OUTPUTS)),
        balancer=_annotations(hetzners),
        listeners=_annotations(ListenerSettings.model_fields),
        own=_annotations(field for field in fields if field not in hetzners),
        defaults=table(("Field", "Variable", "Default of"), defaults),
    )


def _short(annotation: str) -> str:
    return f"`{annotation.removeprefix(annotations.HETZNER)}`"


def _annotations(fields: Iterable[str]) -> str:
    rows = ((_short(annotations.annotation(f)), Settings.model_fields[f].description or "") for f in fields)
    return table(("Annotation", "Meaning"), rows)
