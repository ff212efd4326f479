"""The reconciler of HCloudMachineTemplates: tells the autoscaler what a machine would offer."""

from caph.api.base import GROUP
from caph.api.machine import HCloudMachineTemplate, NodeInfo
from caph.cloud import order
from caph.cloud.scope import Scope
from caph.errors import Waiting
from caph.kube.reconciler import Reconciler


class TemplateReconciler(Reconciler[HCloudMachineTemplate]):
    kind = HCloudMachineTemplate
    has_finalizer = False

    def finalizers(self) -> tuple[str, ...]:
        """Old versions of Go CAPH put the machine's finalizer on templates."""
        return f"{GROUP}/hcloudmachine", f"hcloudmachine.{GROUP}"

    async def reconcile(self, template: HCloudMachineTemplate) -> None:
        if template.status.node_info:
            return  # A template's type never changes, nor do a type's figures.
        cluster = self.manager.hetzner_cluster_of(template)
        if cluster is None:
            message = (
                "No cluster uses this template itself yet, so there is no token to look its type up with."
            )
            raise Waiting("WaitingForCluster", message, passing=True)
        scope = await Scope.open(self.manager, cluster)
        server_type, *_ = await order.server_types(scope, template.spec.template.spec)
        template.status.capacity = {
            "cpu": str(server_type.cores),
            "memory": f"{server_type.memory:g}G",
            "ephemeral-storage": f"{server_type.disk}G",
        }
        template.status.node_info = NodeInfo(
            architecture="arm64" if server_type.architecture == "arm" else "amd64"
        )
