"""Evaluates the CEL of our CRDs and admission policy without an API server."""

from collections.abc import Callable
from functools import cache
from ipaddress import ip_address, ip_interface, ip_network
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_optional, ext_strings

_VARIABLES = ("self", "oldSelf", "object", "oldObject", "request", "variables")
_TEXT, _TRUTH = cel.Type.STRING, cel.Type.BOOL


def evaluate(expression: str, **variables: Any) -> Any:
    return compiled(expression).eval(data=variables).plain_value()


@cache
def compiled(expression: str) -> cel.Expression:
    return _environment().compile(expression)


@cache
def _environment() -> cel.Env:
    """With as much of Kubernetes' IP and CIDR libraries as our rules use. Their values are plain text."""
    functions = {
        "isIP": [_function(_TRUTH, lambda text: _parses(ip_address, text))],
        "isCIDR": [_function(_TRUTH, lambda text: "/" in text and _parses(_range, text))],
        "cidr": [_function(_TEXT, lambda text: str(ip_interface(text)))],
        "ip": [_function(_TEXT, lambda text: text), _method(_TEXT, lambda cidr: cidr.partition("/")[0])],
        "family": [_method(cel.Type.INT, lambda ip: ip_address(ip).version)],
        "masked": [_method(_TEXT, lambda cidr: str(_range(cidr)))],
        "prefixLength": [_method(cel.Type.INT, lambda cidr: _range(cidr).prefixlen)],
        "containsIP": [_method(_TRUTH, lambda cidr, ip: ip_address(ip) in _range(cidr))],
        "containsCIDR": [_method(_TRUTH, lambda cidr, other: _range(other).subnet_of(_range(cidr)))],
    }
    library = cel.CelExtension("kubernetes", [cel.FunctionDecl(*entry) for entry in functions.items()])
    return cel.NewEnv(
        variables=dict.fromkeys(_VARIABLES, cel.Type.DYN),
        extensions=[ext_optional.ExtOptional(), ext_strings.ExtStrings(), library],
    )


def _function(result: cel.Type, work: Callable[..., Any], member: bool = False) -> cel.Overload:
    return cel.Overload(str(id(work)), result, [_TEXT] * work.__code__.co_argcount, member, work)


def _method(result: cel.Type, work: Callable[..., Any]) -> cel.Overload:
    return _function(result, work, member=True)


def _range(text: str) -> Any:
    return ip_network(text, strict=False)


def _parses(parse: Callable[[str], Any], text: str) -> bool:
    try:
        parse(text)
    except ValueError:
        return False
    return True
