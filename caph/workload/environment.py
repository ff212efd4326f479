"""HCCM's environment variables."""

from collections.abc import Mapping
from ipaddress import IPv4Network
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from caph.api.controller_manager import CloudControllerManager
from caph.api.service import LoadBalancerDefaults

_SECRETS = ("HCLOUD_TOKEN", "ROBOT_USER", "ROBOT_PASSWORD")

Family = Annotated[Literal["ipv4", "ipv6", "dualstack"], BeforeValidator(str.lower)]
Ranges = Annotated[list[IPv4Network], BeforeValidator(lambda text: text.replace(",", " ").split())]


class Environment(BaseModel):
    """Each field is the variable of that name, but for the last two, which flags set."""

    model_config = ConfigDict(alias_generator=str.upper, hide_input_in_errors=True)

    hcloud_token: str = Field(repr=False)
    hcloud_debug: bool = False
    hcloud_metrics_enabled: bool = True
    hcloud_network: str | None = None
    hcloud_network_routes_enabled: bool | None = None
    hcloud_instances_address_family: Family | None = None
    hcloud_instances_zone_label_enabled: bool = True
    robot_enabled: bool = False
    robot_user: str = Field("", repr=False)
    robot_password: str = Field("", repr=False)
    robot_forward_internal_ips: bool = True
    robot_internal_ranges: Ranges = Field(default_factory=list, max_length=20)
    load_balancers: LoadBalancerDefaults
    pod_ranges: tuple[str, ...] = ()
    manages_nodes: bool = True

    @classmethod
    def read(
        cls, variables: Mapping[str, str], pod_ranges: tuple[str, ...] = (), manages_nodes: bool = True
    ) -> Self:
        """Raises a ValueError that names the variable, and never its value."""
        given = {name: value.strip() for name, value in variables.items() if value.strip()}
        for name in _SECRETS:
            if name not in given and (file := given.get(f"{name}_FILE")):
                given |= _from_file(name, file)
        try:
            defaults = LoadBalancerDefaults.from_environment(given)
            flags = {"POD_RANGES": pod_ranges, "MANAGES_NODES": manages_nodes}
            found = cls.model_validate({**given, "LOAD_BALANCERS": defaults, **flags})
        except ValidationError as error:
            raise ValueError(" ".join(f"{e['loc'][0]}: {e['msg']}." for e in error.errors())) from None
        if found.robot_enabled and bool(found.robot_user) != bool(found.robot_password):
            raise ValueError("ROBOT_ENABLED needs both ROBOT_USER and ROBOT_PASSWORD, or neither.")
        return found

    def settings(self) -> CloudControllerManager:
        return CloudControllerManager(
            routes=self.hcloud_network_routes_enabled,
            address_family=self.hcloud_instances_address_family,
            load_balancers=self.load_balancers,
            robot_internal_ranges=list(map(str, self.robot_internal_ranges)),
        )


def _from_file(name: str, file: str) -> dict[str, str]:
    try:
        text = Path(file).read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise ValueError(f"{name}_FILE: cannot read {file}: {error.strerror}.") from None
    return {name: text} if text else {}
