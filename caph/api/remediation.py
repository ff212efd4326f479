"""The remediation kinds of both machine kinds, and their templates."""

from typing import Annotated, Literal

from pydantic import Field

from caph.api.base import READY_COLUMNS, Column, Managed, Model, Resource, Status, TemplateSpec, rule
from caph.api.names import MOVE

Duration = Annotated[
    str,
    Field(
        max_length=32,
        json_schema_extra={
            "x-kubernetes-validations": [
                rule(
                    "duration(self) >= duration('0s')",
                    "must be a duration such as 180s or 5m, and not negative",
                )
            ]
        },
    ),
]


class Strategy(Model):
    """How often to reboot an unhealthy machine before Cluster API replaces it."""

    type: Literal["Reboot"] = "Reboot"
    """There is no other."""
    retry_limit: int | None = Field(None, ge=0)
    """The number of reboots. With none, the machine is replaced at once."""
    timeout: Duration
    """How long the machine has to recover after each reboot."""
    cooldown: Duration = "30m"
    """A machine that is unhealthy again this soon after a reboot cured it is replaced."""


class BareMetalStrategy(Strategy):
    """How often to reboot an unhealthy host before Cluster API replaces its machine."""

    on_exhaustion: Literal["Reuse", "Retire"] | None = None
    """Retire gives the host a permanent error once the reboots have failed. Reuse is the default."""


class RemediationSpec(Model):
    """What to try."""

    strategy: Strategy | None = None


class BareMetalRemediationSpec(RemediationSpec):
    """What to try."""

    strategy: BareMetalStrategy | None = None


class RemediationStatus(Status):
    """How far the remediation is."""

    phase: str | None = None
    """Running, Waiting, Succeeded or Deleting machine."""
    retry_count: int | None = None
    """The reboots so far."""
    last_remediated: str | None = None
    """When the last one was asked for."""


class Remediation(Managed):
    """A MachineHealthCheck's request to repair the Machine of the same name."""

    columns = (
        Column("Phase", ".status.phase"),
        Column("Reboots", ".status.retryCount", "integer"),
        Column("Limit", ".spec.strategy.retryLimit", "integer"),
        *READY_COLUMNS,
    )

    spec: RemediationSpec = Field(default_factory=RemediationSpec)
    status: RemediationStatus = Field(default_factory=RemediationStatus)


class HCloudRemediation(Remediation):
    """A MachineHealthCheck's request to reboot an unhealthy cloud server."""

    short_name = "hcr"


class HetznerBareMetalRemediation(Remediation):
    """A MachineHealthCheck's request to reboot an unhealthy dedicated server."""

    short_name = "hbr"

    spec: BareMetalRemediationSpec = Field(default_factory=BareMetalRemediationSpec)


class RemediationTemplate(Resource):
    # Cluster API gives a health check's template no owner, so without the label a move leaves it behind.
    crd_labels = {MOVE: ""}


class HCloudRemediationTemplate(RemediationTemplate):
    """What a MachineHealthCheck does about unhealthy cloud servers."""

    short_name = "hcrt"

    spec: TemplateSpec[RemediationSpec]


class HetznerBareMetalRemediationTemplate(RemediationTemplate):
    """What a MachineHealthCheck does about unhealthy dedicated servers."""

    short_name = "hbrt"

    spec: TemplateSpec[BareMetalRemediationSpec]
