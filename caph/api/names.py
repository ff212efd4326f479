"""Labels and annotations of Kubernetes objects that several parts use."""

# Cluster API's
CLUSTER_NAME = "cluster.x-k8s.io/cluster-name"
CONTROL_PLANE = "cluster.x-k8s.io/control-plane"
PAUSED = "cluster.x-k8s.io/paused"
MANAGED_BY = "cluster.x-k8s.io/managed-by"
WATCH_FILTER = "cluster.x-k8s.io/watch-filter"
REMEDIATE_MACHINE = "cluster.x-k8s.io/remediate-machine"
SKIP_REMEDIATION = "cluster.x-k8s.io/skip-remediation"
DELETE_FOR_MOVE = "clusterctl.cluster.x-k8s.io/delete-for-move"
MOVE = "clusterctl.cluster.x-k8s.io/move"

# Go CAPH's
SYSELF = "capi.syself.com/"
ALLOW_EMPTY_ENDPOINT = SYSELF + "allow-empty-control-plane-address"
SKIP_NAMESPACE = SYSELF + "skip-namespace"
PROXY_PROTOCOL_READY = SYSELF + "proxy-protocol-for-controlplane-loadbalancer"
HTTP_HEALTH_CHECK_READY = SYSELF + "http-health-check-for-controlplane-loadbalancer"
# The Lease is its own too, so that the two never run at once.
LEASE = "hetzner.cluster.x-k8s.io"

# Ours
PREFIX = "caph.cluster.x-k8s.io/"
TRUSTED_TOKEN = PREFIX + "trusted-token"
LAST_REMEDIATED = PREFIX + "last-remediated"
GATE_OPENED = PREFIX + "gate-opened"
BROUGHT_UP = PREFIX + "brought-up"
EXTERNAL_CCM = PREFIX + "external-ccm"
LEAVING_TARGETS = PREFIX + "leaving-targets"
NEW_CONTROL_PLANE = PREFIX + "allow-new-control-plane"
