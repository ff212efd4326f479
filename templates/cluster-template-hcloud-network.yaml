# Cloud servers in a private network. See docs/templates.md.
# Written by `caph generate` from caph/release/sources/.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: "${CLUSTER_NAME}"
spec:
  clusterNetwork:
    pods:
      cidrBlocks:
        - 10.244.0.0/16
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: HetznerCluster
    name: "${CLUSTER_NAME}"
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KubeadmControlPlane
    name: "${CLUSTER_NAME}-control-plane"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HetznerCluster
metadata:
  name: "${CLUSTER_NAME}"
  annotations:
    capi.syself.com/use-hrobot-provider-id-for-baremetal: "true"
spec:
  controlPlaneRegions:
    - "${HCLOUD_REGION:=fsn1}"
  controlPlaneEndpoint:
    port: 6443
  controlPlaneLoadBalancer:
    region: "${HCLOUD_REGION:=fsn1}"
  hcloudNetwork:
    enabled: true
    # Servers send only this range to their private interface, so it has to hold the pods too.
    cidrBlock: 10.0.0.0/8
    subnetCidrBlock: 10.0.0.0/24
    networkZone: "${HCLOUD_NETWORK_ZONE:=eu-central}"
  hetznerSecretRef:
    name: hcloud
    key:
      hcloudToken: hcloud
      hetznerRobotUser: robot-user
      hetznerRobotPassword: robot-password
  skipCreatingHetznerSecretInWorkloadCluster: ${SKIP_HETZNER_SECRET_COPY:=true}
  sshKeys:
    hcloud:
      - name: "${SSH_KEY_NAME}"
  # Cloud servers drop all other public traffic, SSH included. A CNI other than Cilium needs its own ports here.
  firewall:
    rules:
      - {description: Kubernetes API, port: "6443", peers: [loadBalancers, nodes]}
      - {description: etcd, port: "2379-2380", peers: [controlPlanes]}
      - {description: kubelet, port: "10250", peers: [nodes]}
      - {description: Node ports of Services, port: "30000-32767", peers: [loadBalancers]}
  hcloudPlacementGroups:
    - name: control-plane
      type: spread
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: "${CLUSTER_NAME}-control-plane"
spec:
  replicas: ${CONTROL_PLANE_MACHINE_COUNT}
  version: "${KUBERNETES_VERSION:=v1.36.5}"
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: HCloudMachineTemplate
        name: "${CLUSTER_NAME}-control-plane"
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
      - path: /etc/caph/node.env
        permissions: "0644"
        content: |
          KUBERNETES_VERSION=${KUBERNETES_VERSION:=v1.36.5}
          INSTALL_CILIUM=${INSTALL_CILIUM:=true}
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
          routingMode: native
          ipv4NativeRoutingCIDR: 10.0.0.0/8
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCloudMachineTemplate
metadata:
  name: "${CLUSTER_NAME}-control-plane"
spec:
  template:
    spec:
      type: "${HCLOUD_CONTROL_PLANE_MACHINE_TYPE:=cpx22}"
      imageName: ubuntu-24.04
      placementGroupName: control-plane
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: "${CLUSTER_NAME}-control-plane"
spec:
  clusterName: "${CLUSTER_NAME}"
  selector:
    matchLabels:
      cluster.x-k8s.io/control-plane: ""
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
      name: "${CLUSTER_NAME}-control-plane"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCloudRemediationTemplate
metadata:
  name: "${CLUSTER_NAME}-control-plane"
spec:
  template:
    spec:
      strategy:
        type: Reboot
        retryLimit: 1
        timeout: 3m0s
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: "${CLUSTER_NAME}-md-0"
spec:
  clusterName: "${CLUSTER_NAME}"
  replicas: ${WORKER_MACHINE_COUNT}
  selector:
    matchLabels:
      nodepool: "${CLUSTER_NAME}-md-0"
  template:
    metadata:
      labels:
        nodepool: "${CLUSTER_NAME}-md-0"
    spec:
      clusterName: "${CLUSTER_NAME}"
      version: "${KUBERNETES_VERSION:=v1.36.5}"
      failureDomain: "${HCLOUD_REGION:=fsn1}"
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfigTemplate
          name: "${CLUSTER_NAME}-md-0"
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: HCloudMachineTemplate
        name: "${CLUSTER_NAME}-md-0"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCloudMachineTemplate
metadata:
  name: "${CLUSTER_NAME}-md-0"
spec:
  template:
    spec:
      type: "${HCLOUD_WORKER_MACHINE_TYPE:=cpx22}"
      imageName: ubuntu-24.04
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: "${CLUSTER_NAME}-md-0"
spec:
  clusterName: "${CLUSTER_NAME}"
  selector:
    matchLabels:
      nodepool: "${CLUSTER_NAME}-md-0"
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
      name: "${CLUSTER_NAME}-md-0"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCloudRemediationTemplate
metadata:
  name: "${CLUSTER_NAME}-md-0"
spec:
  template:
    spec:
      strategy:
        type: Reboot
        retryLimit: 1
        timeout: 3m0s
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: "${CLUSTER_NAME}-md-0"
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
        - path: /etc/caph/node.env
          permissions: "0644"
          content: |
            KUBERNETES_VERSION=${KUBERNETES_VERSION:=v1.36.5}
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
