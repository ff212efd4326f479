"""The kinds that this provider serves."""

from caph.api.base import Resource
from caph.api.cluster import HetznerCluster, HetznerClusterTemplate
from caph.api.host import HetznerBareMetalHost
from caph.api.machine import HCloudMachine, HCloudMachineTemplate, InfraMachine
from caph.api.metal import HetznerBareMetalMachine, HetznerBareMetalMachineTemplate
from caph.api.remediation import (
    HCloudRemediation,
    HCloudRemediationTemplate,
    HetznerBareMetalRemediation,
    HetznerBareMetalRemediationTemplate,
)

KINDS: list[type[Resource]] = [
    HetznerCluster,
    HetznerClusterTemplate,
    HCloudMachine,
    HCloudMachineTemplate,
    HCloudRemediation,
    HCloudRemediationTemplate,
    HetznerBareMetalHost,
    HetznerBareMetalMachine,
    HetznerBareMetalMachineTemplate,
    HetznerBareMetalRemediation,
    HetznerBareMetalRemediationTemplate,
]
BY_NAME = {kind.__name__: kind for kind in KINDS}
MACHINE_KINDS = [kind for kind in KINDS if issubclass(kind, InfraMachine)]
