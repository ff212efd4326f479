# The ClusterClass quick-start: cloud control planes, with cloud or bare-metal workers. See docs/templates.md.
# Written by `caph generate` from caph/release/sources/.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: "quick-start"
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
      kind: HetznerClusterTemplate
      name: "quick-start"
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: KubeadmControlPlaneTemplate
      name: "quick-start"
    machineInfrastructure:
      templateRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
        kind: HCloudMachineTemplate
        name: "quick-start"
    healthCheck:
      checks:
        nodeStartupTimeoutSeconds: 900
        unhealthyNodeConditions:
          - type: Ready
            status: "Unknown"
            timeoutSeconds: 300
          - type: Ready
            status: "False"
            timeoutSeconds: 300
      remediation:
        triggerIf:
          unhealthyLessThanOrEqualTo: 3
        templateRef:
          apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
          kind: HCloudRemediationTemplate
          name: "quick-start"
  workers:
    machineDeployments:
      - class: hcloud-worker
        bootstrap:
          templateRef:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            name: "quick-start"
        infrastructure:
          templateRef:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HCloudMachineTemplate
            name: "quick-start"
        healthCheck:
          checks:
            nodeStartupTimeoutSeconds: 900
            unhealthyNodeConditions:
              - type: Ready
                status: "Unknown"
                timeoutSeconds: 300
              - type: Ready
                status: "False"
                timeoutSeconds: 300
          remediation:
            triggerIf:
              unhealthyLessThanOrEqualTo: 3
            templateRef:
              apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
              kind: HCloudRemediationTemplate
              name: "quick-start"
      - class: baremetal-worker
        bootstrap:
          templateRef:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            name: "quick-start"
        infrastructure:
          templateRef:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HetznerBareMetalMachineTemplate
            name: "quick-start"
        healthCheck:
          checks:
            nodeStartupTimeoutSeconds: 3600
            unhealthyNodeConditions:
              - type: Ready
                status: "Unknown"
                timeoutSeconds: 900
              - type: Ready
                status: "False"
                timeoutSeconds: 900
          remediation:
            triggerIf:
              unhealthyLessThanOrEqualTo: 3
            templateRef:
              apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
              kind: HetznerBareMetalRemediationTemplate
              name: "quick-start"
        # Release a host before asking for one, so that a rollout needs no spare.
        rollout:
          strategy:
            type: RollingUpdate
            rollingUpdate:
              maxSurge: 0
              maxUnavailable: 1
  variables:
    - name: region
      required: false
      schema:
        openAPIV3Schema: {"type": "string", "default": "fsn1"}
    - name: hcloudSSHKeyName
      required: true
      schema:
        openAPIV3Schema: {"type": "array", "items": {"type": "object", "properties": {"name": {"type": "string"}}}}
    - name: hetznerSecretName
      required: false
      schema:
        openAPIV3Schema: {"type": "string", "default": "hcloud"}
    - name: skipHetznerSecretCopy
      required: false
      schema:
        openAPIV3Schema: {"type": "boolean", "default": true}
    - name: clusterEndpointHost
      required: false
      schema:
        openAPIV3Schema: {"type": "string"}
    - name: clusterEndpointPort
      required: false
      schema:
        openAPIV3Schema: {"type": "integer", "default": 6443}
    - name: clusterLoadBalancerType
      required: false
      schema:
        openAPIV3Schema: {"type": "string", "default": "lb11"}
    - name: clusterLoadBalancerExtraServices
      required: false
      schema:
        openAPIV3Schema: {"type": "array", "items": {"type": "object", "properties": {"protocol": {"type": "string"}, "listenPort": {"type": "integer"}, "destinationPort": {"type": "integer"}}}}
    - name: hcloudPlacementGroups
      required: false
      schema:
        openAPIV3Schema: {"type": "array", "items": {"type": "object", "properties": {"name": {"type": "string"}, "type": {"type": "string"}, "overflow": {"type": "boolean"}}}}
    - name: hcloudNetwork
      required: false
      schema:
        openAPIV3Schema: {"type": "object", "properties": {"enabled": {"type": "boolean"}, "cidrBlock": {"type": "string"}, "subnetCidrBlock": {"type": "string"}, "networkZone": {"type": "string"}, "natGateway": {"type": "string"}, "existing": {"type": "object", "properties": {"name": {"type": "string"}, "id": {"type": "integer"}}}}}
    - name: vSwitch
      required: false
      schema:
        openAPIV3Schema: {"type": "object", "properties": {"id": {"type": "integer"}, "subnetCidrBlock": {"type": "string"}}}
    - name: existingFirewalls
      required: false
      schema:
        openAPIV3Schema: {"type": "array", "items": {"type": "string"}}
    - name: hcloudControlPlaneMachineType
      required: false
      schema:
        openAPIV3Schema: {"type": "string", "default": "cpx22"}
    - name: hcloudControlPlaneMachineImageName
      required: false
      schema:
        openAPIV3Schema: {"type": "string", "default": "ubuntu-24.04"}
    - name: hcloudControlPlanePlacementGroupName
      required: false
      schema:
        openAPIV3Schema: {"type": "string"}
    - name: hcloudWorkerMachineType
      required: false
      schema:
        openAPIV3Schema: {"type": "string", "default": "cpx22"}
    - name: hcloudWorkerMachineFallbackTypes
      required: false
      schema:
        openAPIV3Schema: {"type": "array", "items": {"type": "string"}}
    - name: hcloudWorkerMachineLabels
      required: false
      schema:
        openAPIV3Schema: {"type": "object", "additionalProperties": {"type": "string"}}
    - name: hcloudWorkerMachineImageName
      required: false
      schema:
        openAPIV3Schema: {"type": "string", "default": "ubuntu-24.04"}
    - name: hcloudWorkerMachinePlacementGroupName
      required: false
      schema:
        openAPIV3Schema: {"type": "string"}
    - name: bareMetalWorkerHostSelector
      required: false
      schema:
        openAPIV3Schema: {"type": "object", "properties": {"matchLabels": {"type": "object", "additionalProperties": {"type": "string"}}, "matchExpressions": {"type": "array", "items": {"type": "object", "properties": {"key": {"type": "string"}, "operator": {"type": "string"}, "values": {"type": "array", "items": {"type": "string"}}}}}}}
    - name: bareMetalWorkerRaidLevel
      required: false
      schema:
        openAPIV3Schema: {"type": "integer", "default": 1}
    - name: bareMetalWorkerRaidEnabled
      required: false
      schema:
        openAPIV3Schema: {"type": "boolean", "default": false}
    - name: firewallRules
      required: false
      schema:
        openAPIV3Schema: {"type": "array", "items": {"type": "object", "properties": {"description": {"type": "string"}, "direction": {"type": "string"}, "protocol": {"type": "string"}, "port": {"type": "string"}, "cidrs": {"type": "array", "items": {"type": "string"}}, "peers": {"type": "array", "items": {"type": "string"}}}}}
    - name: replaceFirewallRules
      required: false
      schema:
        openAPIV3Schema: {"type": "boolean"}
    - name: installCilium
      required: false
      schema:
        openAPIV3Schema: {"type": "boolean", "default": true}
  patches:
    - name: region
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HetznerClusterTemplate
            matchResources: {"infrastructureCluster": true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/controlPlaneLoadBalancer/region
              valueFrom: {"variable": "region"}
    - name: hcloudSSHKeyName
      enabledIf: "{{ if .hcloudSSHKeyName }}true{{ end }}"
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HetznerClusterTemplate
            matchResources: {"infrastructureCluster": true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/sshKeys/hcloud
              valueFrom: {"variable": "hcloudSSHKeyName"}
    - name: hetznerSecretName
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HetznerClusterTemplate
            matchResources: {"infrastructureCluster": true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/hetznerSecretRef/name
              valueFrom: {"variable": "hetznerSecretName"}
    - name: skipHetznerSecretCopy
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HetznerClusterTemplate
            matchResources: {"infrastructureCluster": true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/skipCreatingHetznerSecretInWorkloadCluster
              valueFrom: {"variable": "skipHetznerSecretCopy"}
    - name: clusterEndpointHost
      enabledIf: "{{ if .clusterEndpointHost }}true{{ end }}"
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HetznerClusterTemplate
            matchResources: {"infrastructureCluster": true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/controlPlaneEndpoint/host
              valueFrom: {"variable": "clusterEndpointHost"}
    - name: clusterEndpointPort
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HetznerClusterTemplate
            matchResources: {"infrastructureCluster": true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/controlPlaneEndpoint/port
              valueFrom: {"variable": "clusterEndpointPort"}
    - name: clusterLoadBalancerType
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HetznerClusterTemplate
            matchResources: {"infrastructureCluster": true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/controlPlaneLoadBalancer/type
              valueFrom: {"variable": "clusterLoadBalancerType"}
    - name: clusterLoadBalancerExtraServices
      enabledIf: "{{ if .clusterLoadBalancerExtraServices }}true{{ end }}"
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HetznerClusterTemplate
            matchResources: {"infrastructureCluster": true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/controlPlaneLoadBalancer/extraServices
              valueFrom: {"variable": "clusterLoadBalancerExtraServices"}
    - name: hcloudPlacementGroups
      enabledIf: "{{ if .hcloudPlacementGroups }}true{{ end }}"
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HetznerClusterTemplate
            matchResources: {"infrastructureCluster": true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/hcloudPlacementGroups
              valueFrom: {"variable": "hcloudPlacementGroups"}
    - name: hcloudNetwork
      enabledIf: "{{ if .hcloudNetwork }}true{{ end }}"
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HetznerClusterTemplate
            matchResources: {"infrastructureCluster": true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/hcloudNetwork
              valueFrom: {"variable": "hcloudNetwork"}
    - name: vSwitch
      enabledIf: "{{ if .vSwitch }}true{{ end }}"
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HetznerClusterTemplate
            matchResources: {"infrastructureCluster": true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/vSwitch
              valueFrom: {"variable": "vSwitch"}
    - name: existingFirewalls
      enabledIf: "{{ if .existingFirewalls }}true{{ end }}"
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HetznerClusterTemplate
            matchResources: {"infrastructureCluster": true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/firewall/existing
              valueFrom: {"variable": "existingFirewalls"}
    - name: hcloudControlPlaneMachineType
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HCloudMachineTemplate
            matchResources: {"controlPlane": true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/type
              valueFrom: {"variable": "hcloudControlPlaneMachineType"}
    - name: hcloudControlPlaneMachineImageName
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HCloudMachineTemplate
            matchResources: {"controlPlane": true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/imageName
              valueFrom: {"variable": "hcloudControlPlaneMachineImageName"}
    - name: hcloudControlPlanePlacementGroupName
      enabledIf: "{{ if .hcloudControlPlanePlacementGroupName }}true{{ end }}"
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HCloudMachineTemplate
            matchResources: {"controlPlane": true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/placementGroupName
              valueFrom: {"variable": "hcloudControlPlanePlacementGroupName"}
    - name: hcloudWorkerMachineType
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HCloudMachineTemplate
            matchResources: {"machineDeploymentClass": {"names": ["hcloud-worker"]}}
          jsonPatches:
            - op: add
              path: /spec/template/spec/type
              valueFrom: {"variable": "hcloudWorkerMachineType"}
    - name: hcloudWorkerMachineFallbackTypes
      enabledIf: "{{ if .hcloudWorkerMachineFallbackTypes }}true{{ end }}"
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HCloudMachineTemplate
            matchResources: {"machineDeploymentClass": {"names": ["hcloud-worker"]}}
          jsonPatches:
            - op: add
              path: /spec/template/spec/fallbackTypes
              valueFrom: {"variable": "hcloudWorkerMachineFallbackTypes"}
    - name: hcloudWorkerMachineLabels
      enabledIf: "{{ if .hcloudWorkerMachineLabels }}true{{ end }}"
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HCloudMachineTemplate
            matchResources: {"machineDeploymentClass": {"names": ["hcloud-worker"]}}
          jsonPatches:
            - op: add
              path: /spec/template/spec/labels
              valueFrom: {"variable": "hcloudWorkerMachineLabels"}
    - name: hcloudWorkerMachineImageName
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HCloudMachineTemplate
            matchResources: {"machineDeploymentClass": {"names": ["hcloud-worker"]}}
          jsonPatches:
            - op: add
              path: /spec/template/spec/imageName
              valueFrom: {"variable": "hcloudWorkerMachineImageName"}
    - name: hcloudWorkerMachinePlacementGroupName
      enabledIf: "{{ if .hcloudWorkerMachinePlacementGroupName }}true{{ end }}"
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HCloudMachineTemplate
            matchResources: {"machineDeploymentClass": {"names": ["hcloud-worker"]}}
          jsonPatches:
            - op: add
              path: /spec/template/spec/placementGroupName
              valueFrom: {"variable": "hcloudWorkerMachinePlacementGroupName"}
    - name: bareMetalWorkerHostSelector
      enabledIf: "{{ if .bareMetalWorkerHostSelector }}true{{ end }}"
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HetznerBareMetalMachineTemplate
            matchResources: {"machineDeploymentClass": {"names": ["baremetal-worker"]}}
          jsonPatches:
            - op: add
              path: /spec/template/spec/hostSelector
              valueFrom: {"variable": "bareMetalWorkerHostSelector"}
    - name: bareMetalWorkerRaidLevel
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HetznerBareMetalMachineTemplate
            matchResources: {"machineDeploymentClass": {"names": ["baremetal-worker"]}}
          jsonPatches:
            - op: add
              path: /spec/template/spec/installImage/swraidLevel
              valueFrom: {"variable": "bareMetalWorkerRaidLevel"}
    - name: controlPlaneRegions
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HetznerClusterTemplate
            matchResources: {"infrastructureCluster": true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/controlPlaneRegions
              valueFrom: {"template": "[{{ .region | quote }}]"}
    - name: bareMetalWorkerRaidEnabled
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HetznerBareMetalMachineTemplate
            matchResources: {"machineDeploymentClass": {"names": ["baremetal-worker"]}}
          jsonPatches:
            - op: add
              path: /spec/template/spec/installImage/swraid
              valueFrom: {"template": "{{ ternary 1 0 .bareMetalWorkerRaidEnabled }}"}
    - name: firewallRules
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HetznerClusterTemplate
            matchResources: {"infrastructureCluster": true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/firewall/rules
              valueFrom: {"template": "{{ if not (and .replaceFirewallRules .firewallRules) }}\n- {description: Kubernetes API, port: \"6443\", peers: [loadBalancers, nodes]}\n- {description: etcd, port: \"2379-2380\", peers: [controlPlanes]}\n- {description: kubelet, port: \"10250\", peers: [nodes]}\n- {description: Cilium VXLAN, protocol: udp, port: \"8472\", peers: [nodes]}\n- {description: Cilium WireGuard, protocol: udp, port: \"51871\", peers: [nodes]}\n- {description: Cilium health, port: \"4240\", peers: [nodes]}\n- {description: Cilium health, protocol: icmp, peers: [nodes]}\n- {description: Node ports of Services, port: \"30000-32767\", peers: [loadBalancers]}\n{{ end }}\n{{ range .clusterLoadBalancerExtraServices }}\n- {port: \"{{ .destinationPort }}\", peers: [loadBalancers]}\n{{ end }}\n{{ range .firewallRules }}\n- {{ toJson . }}\n{{ end }}"}
    - name: controlPlaneNode
      definitions:
        - selector:
            apiVersion: controlplane.cluster.x-k8s.io/v1beta2
            kind: KubeadmControlPlaneTemplate
            matchResources: {"controlPlane": true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/files/-
              valueFrom: {"template": "{\"path\": \"/etc/caph/node.env\", \"content\": \"KUBERNETES_VERSION={{ .builtin.controlPlane.version }}\\nINSTALL_CILIUM={{ .installCilium }}\\n\"}"}
    - name: workerNode
      definitions:
        - selector:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            matchResources: {"machineDeploymentClass": {"names": ["hcloud-worker", "baremetal-worker"]}}
          jsonPatches:
            - op: add
              path: /spec/template/spec/files/-
              valueFrom: {"template": "{\"path\": \"/etc/caph/node.env\", \"content\": \"KUBERNETES_VERSION={{ .builtin.machineDeployment.version }}\\n\"}"}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HetznerClusterTemplate
metadata:
  name: "quick-start"
spec:
  template:
    metadata:
      annotations:
        capi.syself.com/use-hrobot-provider-id-for-baremetal: "true"
    spec:
      controlPlaneRegions:
        - "fsn1"
      controlPlaneEndpoint:
        port: 6443
      controlPlaneLoadBalancer:
        region: "fsn1"
      hcloudNetwork:
        enabled: false
      hetznerSecretRef:
        name: hcloud
        key:
          hcloudToken: hcloud
          hetznerRobotUser: robot-user
          hetznerRobotPassword: robot-password
      skipCreatingHetznerSecretInWorkloadCluster: true
      sshKeys:
        hcloud:
          - name: "set-by-variable"
        robotRescueSecretRef:
          name: robot-ssh
          key:
            name: sshkey-name
            publicKey: ssh-publickey
            privateKey: ssh-privatekey
      # Cloud servers drop all other public traffic, SSH included. A CNI other than Cilium needs its own ports here.
      firewall:
        rules:
          - {description: Kubernetes API, port: "6443", peers: [loadBalancers, nodes]}
          - {description: etcd, port: "2379-2380", peers: [controlPlanes]}
          - {description: kubelet, port: "10250", peers: [nodes]}
          - {description: Cilium VXLAN, protocol: udp, port: "8472", peers: [nodes]}
          - {description: Cilium WireGuard, protocol: udp, port: "51871", peers: [nodes]}
          - {description: Cilium health, port: "4240", peers: [nodes]}
          - {description: Cilium health, protocol: icmp, peers: [nodes]}
          - {description: Node ports of Services, port: "30000-32767", peers: [loadBalancers]}
      # Bare-metal workers can join at any time, so pods always use the overlay.
      cloudControllerManager:
        routes: false
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCloudMachineTemplate
metadata:
  name: "quick-start"
spec:
  template:
    spec:
      type: "cpx22"
      imageName: ubuntu-24.04
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HetznerBareMetalMachineTemplate
metadata:
  name: "quick-start"
spec:
  template:
    spec:
      installImage:
        image:
          path: /root/.oldroot/nfs/images/Ubuntu-2404-noble-amd64-base.tar.zst
        swraid: 0
        partitions:
          - {mount: /boot/efi, fileSystem: esp, size: 512M}
          - {mount: /boot, fileSystem: ext4, size: 1024M}
          - {mount: /, fileSystem: ext4, size: all}
        postInstallScript: |
          #!/bin/bash
          set -euo pipefail
          export DEBIAN_FRONTEND=noninteractive

          # installimage has configured the network, and cloud-init must leave it so.
          mkdir -p /etc/cloud/cloud.cfg.d
          echo 'network: {config: disabled}' >/etc/cloud/cloud.cfg.d/99-keep-network.cfg

          apt-get update
          apt-get install --yes cloud-init apparmor
      sshSpec:
        secretRef:
          name: robot-ssh
          key:
            name: sshkey-name
            publicKey: ssh-publickey
            privateKey: ssh-privatekey
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCloudRemediationTemplate
metadata:
  name: "quick-start"
spec:
  template:
    spec:
      strategy:
        type: Reboot
        retryLimit: 1
        timeout: 3m0s
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HetznerBareMetalRemediationTemplate
metadata:
  name: "quick-start"
spec:
  template:
    spec:
      strategy:
        type: Reboot
        retryLimit: 2
        timeout: 10m0s
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata:
  name: "quick-start"
spec:
  template:
    spec:
      kubeadmConfigSpec:
        clusterConfiguration:
          controllerManager:
            extraArgs:
              - name: cloud-provider
                value: external
        initConfiguration:
          nodeRegistration:
            kubeletExtraArgs:
              - name: cloud-provider
                value: external
              - name: resolv-conf
                value: /etc/caph/resolv.conf
              - name: rotate-server-certificates
                value: "true"
        joinConfiguration:
          nodeRegistration:
            kubeletExtraArgs:
              - name: cloud-provider
                value: external
              - name: resolv-conf
                value: /etc/caph/resolv.conf
              - name: rotate-server-certificates
                value: "true"
        preKubeadmCommands:
          - /usr/local/sbin/prepare-node || exit 1
        postKubeadmCommands:
          - test -f /run/cluster-api/bootstrap-success.complete || exit 1
          - /usr/local/sbin/install-cilium
        files:
          - path: /etc/caph/common.sh
            permissions: "0644"
            content: |
              # Shared by the scripts that set up a node.
              ARCH=$(dpkg --print-architecture)
              WORK=$(mktemp -d)
              trap 'rm -rf "$WORK"' EXIT

              retry() {
                for _ in 1 2 3 4 5 6 7 8 9; do
                  "$@" && return
                  sleep 10
                done
                "$@"
              }

              download() {
                retry curl --fail --silent --show-error --location --proto =https --max-time 300 --output "$WORK/$1" "$2"
              }

              # download_pinned FILE URL SHA256_AMD64 SHA256_ARM64
              download_pinned() {
                local sum=$3
                [ "$ARCH" = amd64 ] || sum=$4
                download "$1" "$2"
                echo "$sum  $WORK/$1" | sha256sum --check
              }
          - path: /usr/local/sbin/prepare-node
            permissions: "0755"
            content: |
              #!/bin/bash
              # Installs the container runtime and Kubernetes on Ubuntu.
              set -euo pipefail
              source /etc/caph/node.env
              source /etc/caph/common.sh
              export DEBIAN_FRONTEND=noninteractive

              RUNC=1.4.3
              CONTAINERD=2.3.5
              KUBERNETES_KEY=DE15B14486CD377B9E876E1A234654DA9A296436

              # On a first boot, unattended upgrades can hold dpkg's lock for minutes.
              apt_install() {
                retry apt-get install --yes --option DPkg::Lock::Timeout=60 "$@"
              }

              swapoff --all
              sed -i '/\sswap\s/d' /etc/fstab
              modprobe --all overlay br_netfilter
              sysctl --load /etc/sysctl.d/99-kubernetes.conf

              retry apt-get update --error-on=any
              apt_install ca-certificates curl gpg iptables

              download_pinned runc "https://github.com/opencontainers/runc/releases/download/v$RUNC/runc.$ARCH" \
                f6ae8efc0fa40079e1475e97cbe9d1bd3f106a28d6af78a11d9f1bd565515e60 \
                633301e2e32f8a5ad54031aab4901eb00308bec677dd15faa2751e8f9dab5ca4
              install "$WORK/runc" /usr/local/sbin/runc

              download_pinned containerd.tar.gz \
                "https://github.com/containerd/containerd/releases/download/v$CONTAINERD/containerd-$CONTAINERD-linux-$ARCH.tar.gz" \
                2f0a095a71e3262d0d91ff0e50e2e4ae73c3866c4d1ff6a15f341097fba3dd44 \
                06f46cbc073872c5ad1fbc922a53543e9a26b798d62ff106d44639dcb9947942
              tar --extract --file "$WORK/containerd.tar.gz" --directory /usr/local
              systemctl daemon-reload
              systemctl enable --now containerd

              # Cluster API accepts a version with or without its "v".
              version=$(tr -d v <<<"$KUBERNETES_VERSION")

              # Only the pinned key is exported, whatever else the download holds.
              repository="https://pkgs.k8s.io/core:/stable:/v$(cut -d. -f1,2 <<<"$version")/deb/"
              keyring=/usr/share/keyrings/kubernetes.gpg
              download Release.key "$repository"Release.key
              gpg --homedir "$WORK" --batch --no-autostart --import "$WORK/Release.key"
              gpg --homedir "$WORK" --batch --export "$KUBERNETES_KEY" >"$keyring"
              [ -s "$keyring" ] || { echo "$repository is not signed by the key $KUBERNETES_KEY" >&2; exit 1; }
              echo "deb [signed-by=$keyring] $repository /" >/etc/apt/sources.list.d/kubernetes.list

              retry apt-get update --error-on=any
              # Releasing a host needs crictl, which kubeadm does not promise to bring along.
              apt_install "kubelet=$version-*" "kubeadm=$version-*" "kubectl=$version-*" cri-tools
              retry apt-mark hold kubelet kubeadm kubectl
              systemctl enable kubelet
          - path: /etc/systemd/system/containerd.service
            permissions: "0644"
            content: |
              [Unit]
              Description=containerd
              After=network.target local-fs.target dbus.service

              [Service]
              Type=notify
              ExecStart=/usr/local/bin/containerd
              Restart=always
              RestartSec=5
              # Containers outlive a restart of the daemon, and their cgroups are not systemd's to manage.
              KillMode=process
              Delegate=yes
              TasksMax=infinity
              OOMScoreAdjust=-999

              [Install]
              WantedBy=multi-user.target
          - path: /etc/containerd/config.toml
            permissions: "0644"
            content: |
              version = 3

              [plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
              runtime_type = "io.containerd.runc.v2"
              options = { SystemdCgroup = true }
          - path: /etc/modules-load.d/kubernetes.conf
            permissions: "0644"
            content: |
              overlay
              br_netfilter
          - path: /etc/sysctl.d/99-kubernetes.conf
            permissions: "0644"
            content: |
              net.ipv4.ip_forward = 1
              net.bridge.bridge-nf-call-iptables = 1
          - path: /etc/caph/resolv.conf
            permissions: "0644"
            content: |
              nameserver 185.12.64.1
              nameserver 185.12.64.2
          - path: /usr/local/sbin/install-cilium
            permissions: "0755"
            content: |
              #!/bin/bash
              # Installs Cilium once, from the node that created the cluster. Nothing manages it afterwards.
              set -euo pipefail
              source /etc/caph/node.env
              source /etc/caph/common.sh

              HELM=4.2.0
              # Cilium 1.20.2. The chart pins its images by digest.
              CHART=oci://quay.io/cilium/charts/cilium@sha256:a7c12d330dd96bfcda3bf057b24be8f36566c34868265f930f776dff6f42d838

              # Only `kubeadm init` has this file.
              [ -f /run/kubeadm/kubeadm.yaml ] || exit 0
              # YAML's ways to say no, as the ClusterClass understands this variable.
              if grep --quiet --ignore-case --line-regexp --extended-regexp 'false|no|n|off' <<<"$INSTALL_CILIUM"; then
                exit 0
              fi

              download_pinned helm.tar.gz "https://get.helm.sh/helm-v$HELM-linux-$ARCH.tar.gz" \
                97dbeb971be4ac4b27e3839976d9564c0fb35c6f3b1da89dd1e292d236af4096 \
                1f8de130dfbd04de64978e7b852a7a547be1404956a366608276d2520b678670
              tar --extract --file "$WORK/helm.tar.gz" --directory "$WORK" --strip-components 1

              retry env HOME="$WORK" "$WORK/helm" upgrade --install cilium "$CHART" --namespace kube-system \
                --values /etc/caph/cilium.yaml --kubeconfig /etc/kubernetes/admin.conf
          - path: /etc/caph/cilium.yaml
            permissions: "0644"
            content: |
              ipam:
                mode: kubernetes
              hubble:
                enabled: false
              routingMode: tunnel
              encryption:
                enabled: true
                type: wireguard
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: "quick-start"
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          kubeletExtraArgs:
            - name: cloud-provider
              value: external
            - name: resolv-conf
              value: /etc/caph/resolv.conf
            - name: rotate-server-certificates
              value: "true"
      preKubeadmCommands:
        - /usr/local/sbin/prepare-node || exit 1
      files:
        - path: /etc/caph/common.sh
          permissions: "0644"
          content: |
            # Shared by the scripts that set up a node.
            ARCH=$(dpkg --print-architecture)
            WORK=$(mktemp -d)
            trap 'rm -rf "$WORK"' EXIT

            retry() {
              for _ in 1 2 3 4 5 6 7 8 9; do
                "$@" && return
                sleep 10
              done
              "$@"
            }

            download() {
              retry curl --fail --silent --show-error --location --proto =https --max-time 300 --output "$WORK/$1" "$2"
            }

            # download_pinned FILE URL SHA256_AMD64 SHA256_ARM64
            download_pinned() {
              local sum=$3
              [ "$ARCH" = amd64 ] || sum=$4
              download "$1" "$2"
              echo "$sum  $WORK/$1" | sha256sum --check
            }
        - path: /usr/local/sbin/prepare-node
          permissions: "0755"
          content: |
            #!/bin/bash
            # Installs the container runtime and Kubernetes on Ubuntu.
            set -euo pipefail
            source /etc/caph/node.env
            source /etc/caph/common.sh
            export DEBIAN_FRONTEND=noninteractive

            RUNC=1.4.3
            CONTAINERD=2.3.5
            KUBERNETES_KEY=DE15B14486CD377B9E876E1A234654DA9A296436

            # On a first boot, unattended upgrades can hold dpkg's lock for minutes.
            apt_install() {
              retry apt-get install --yes --option DPkg::Lock::Timeout=60 "$@"
            }

            swapoff --all
            sed -i '/\sswap\s/d' /etc/fstab
            modprobe --all overlay br_netfilter
            sysctl --load /etc/sysctl.d/99-kubernetes.conf

            retry apt-get update --error-on=any
            apt_install ca-certificates curl gpg iptables

            download_pinned runc "https://github.com/opencontainers/runc/releases/download/v$RUNC/runc.$ARCH" \
              f6ae8efc0fa40079e1475e97cbe9d1bd3f106a28d6af78a11d9f1bd565515e60 \
              633301e2e32f8a5ad54031aab4901eb00308bec677dd15faa2751e8f9dab5ca4
            install "$WORK/runc" /usr/local/sbin/runc

            download_pinned containerd.tar.gz \
              "https://github.com/containerd/containerd/releases/download/v$CONTAINERD/containerd-$CONTAINERD-linux-$ARCH.tar.gz" \
              2f0a095a71e3262d0d91ff0e50e2e4ae73c3866c4d1ff6a15f341097fba3dd44 \
              06f46cbc073872c5ad1fbc922a53543e9a26b798d62ff106d44639dcb9947942
            tar --extract --file "$WORK/containerd.tar.gz" --directory /usr/local
            systemctl daemon-reload
            systemctl enable --now containerd

            # Cluster API accepts a version with or without its "v".
            version=$(tr -d v <<<"$KUBERNETES_VERSION")

            # Only the pinned key is exported, whatever else the download holds.
            repository="https://pkgs.k8s.io/core:/stable:/v$(cut -d. -f1,2 <<<"$version")/deb/"
            keyring=/usr/share/keyrings/kubernetes.gpg
            download Release.key "$repository"Release.key
            gpg --homedir "$WORK" --batch --no-autostart --import "$WORK/Release.key"
            gpg --homedir "$WORK" --batch --export "$KUBERNETES_KEY" >"$keyring"
            [ -s "$keyring" ] || { echo "$repository is not signed by the key $KUBERNETES_KEY" >&2; exit 1; }
            echo "deb [signed-by=$keyring] $repository /" >/etc/apt/sources.list.d/kubernetes.list

            retry apt-get update --error-on=any
            # Releasing a host needs crictl, which kubeadm does not promise to bring along.
            apt_install "kubelet=$version-*" "kubeadm=$version-*" "kubectl=$version-*" cri-tools
            retry apt-mark hold kubelet kubeadm kubectl
            systemctl enable kubelet
        - path: /etc/systemd/system/containerd.service
          permissions: "0644"
          content: |
            [Unit]
            Description=containerd
            After=network.target local-fs.target dbus.service

            [Service]
            Type=notify
            ExecStart=/usr/local/bin/containerd
            Restart=always
            RestartSec=5
            # Containers outlive a restart of the daemon, and their cgroups are not systemd's to manage.
            KillMode=process
            Delegate=yes
            TasksMax=infinity
            OOMScoreAdjust=-999

            [Install]
            WantedBy=multi-user.target
        - path: /etc/containerd/config.toml
          permissions: "0644"
          content: |
            version = 3

            [plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
            runtime_type = "io.containerd.runc.v2"
            options = { SystemdCgroup = true }
        - path: /etc/modules-load.d/kubernetes.conf
          permissions: "0644"
          content: |
            overlay
            br_netfilter
        - path: /etc/sysctl.d/99-kubernetes.conf
          permissions: "0644"
          content: |
            net.ipv4.ip_forward = 1
            net.bridge.bridge-nf-call-iptables = 1
        - path: /etc/caph/resolv.conf
          permissions: "0644"
          content: |
            nameserver 185.12.64.1
            nameserver 185.12.64.2
