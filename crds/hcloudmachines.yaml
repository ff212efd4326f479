# Written by `caph generate`. Change the source in caph/api instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hcloudmachines.infrastructure.cluster.x-k8s.io
  labels:
    cluster.x-k8s.io/v1beta2: v1beta1
    cluster.x-k8s.io/provider: infrastructure-hetzner
    clusterctl.cluster.x-k8s.io: ''
spec:
  group: infrastructure.cluster.x-k8s.io
  scope: Namespaced
  names:
    kind: HCloudMachine
    listKind: HCloudMachineList
    plural: hcloudmachines
    singular: hcloudmachine
    shortNames:
    - hcma
    categories:
    - cluster-api
  conversion:
    strategy: None
  versions:
  - name: v1beta1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Cluster
      type: string
      jsonPath: .metadata.labels.cluster\.x-k8s\.io/cluster-name
    - name: Type
      type: string
      jsonPath: .status.serverType
    - name: Location
      type: string
      jsonPath: .status.failureDomain
    - name: State
      type: string
      jsonPath: .status.instanceState
    - name: ProviderID
      type: string
      jsonPath: .spec.providerID
      priority: 1
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: A Hetzner Cloud server for a Machine.
        properties:
          metadata:
            type: object
          status:
            description: What the controller last observed. It can be lost without harm.
            properties:
              conditions:
                description: Ready sums up the others. A False condition names the obstacle and the next step.
                items:
                  description: One aspect of an object's state.
                  properties:
                    type:
                      type: string
                    status:
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      default: ''
                      type: string
                    message:
                      default: ''
                      type: string
                    lastTransitionTime:
                      type: string
                    observedGeneration:
                      type: integer
                      format: int64
                  required:
                  - type
                  - status
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              initialization:
                description: What Cluster API waits for.
                properties:
                  provisioned:
                    type: boolean
                    description: True once the infrastructure has been built. It stays true.
                type: object
              addresses:
                items:
                  description: An address of the machine.
                  properties:
                    type:
                      enum:
                      - Hostname
                      - ExternalIP
                      - InternalIP
                      - ExternalDNS
                      - InternalDNS
                      type: string
                    address:
                      maxLength: 256
                      minLength: 1
                      type: string
                  required:
                  - type
                  - address
                  type: object
                type: array
              lastRemediatedAt:
                type: string
                description: When a reboot last brought the machine back.
              failureDomain:
                type: string
                description: The server's location.
              instanceState:
                type: string
                description: The server's status at Hetzner.
              serverType:
                type: string
                description: The type that the server has.
            type: object
          spec:
            description: The cloud server to create.
            properties:
              providerID:
                maxLength: 512
                type: string
                description: Set by the controller. The Node carries the same value.
              type:
                description: Any server type that Hetzner offers, such as cpx32.
                maxLength: 63
                minLength: 1
                type: string
              fallbackTypes:
                items:
                  maxLength: 63
                  minLength: 1
                  type: string
                maxItems: 10
                type: array
                description: Types of the same architecture to try in turn when the one before is sold out or retired.
              imageName:
                maxLength: 253
                minLength: 1
                type: string
                description: The name of a Hetzner image, or the value of a snapshot's label caph-image-name.
              imageURL:
                maxLength: 4096
                minLength: 1
                type: string
                description: An image that imageURLCommand writes to the disk from the rescue system.
              imageURLCommand:
                maxLength: 253
                pattern: ^([a-z][a-z0-9._-]*)?$
                type: string
                description: The name of a program in the controller's folder /shared.
              sshKeys:
                items:
                  description: An SSH key that exists in the Hetzner project.
                  properties:
                    name:
                      description: The key's name in the project.
                      maxLength: 253
                      minLength: 1
                      type: string
                    fingerprint:
                      maxLength: 128
                      type: string
                      description: If given, the key must have this MD5 fingerprint.
                  required:
                  - name
                  type: object
                maxItems: 100
                type: array
                description: The cluster's keys if left out.
              placementGroupName:
                maxLength: 63
                type: string
                description: One of the HetznerCluster's hcloudPlacementGroups.
              publicNetwork:
                description: Which public addresses the server gets. With neither, the cluster needs a private network.
                properties:
                  enableIPv4:
                    default: true
                    description: Hetzner bills a public IPv4 address.
                    type: boolean
                  enableIPv6:
                    default: true
                    description: The server gets a /64.
                    type: boolean
                type: object
              firewall:
                description: Filters the public interface of cloud servers, from their first boot.
                properties:
                  rules:
                    items:
                      description: Traffic to let through on the public interface.
                      properties:
                        description:
                          maxLength: 255
                          type: string
                          description: Shown in the Hetzner Console.
                        direction:
                          default: in
                          description: Outbound traffic is open until there is a first outbound rule.
                          enum:
                          - in
                          - out
                          type: string
                        protocol:
                          default: tcp
                          description: The IP protocol.
                          enum:
                          - tcp
                          - udp
                          - icmp
                          - esp
                          - gre
                          type: string
                        port:
                          maxLength: 11
                          pattern: ^(any|[0-9]{1,5}(-[0-9]{1,5})?)$
                          type: string
                          description: A port or a range, in quotes, such as "22" or "30000-32767".
                        cidrs:
                          items:
                            maxLength: 43
                            type: string
                          maxItems: 100
                          type: array
                          description: Fixed ranges at the other end.
                        peers:
                          items:
                            enum:
                            - nodes
                            - controlPlanes
                            - loadBalancers
                            type: string
                          maxItems: 3
                          type: array
                          description: Parts of the cluster at the other end, bare metal included. Their addresses
                            are kept up to date.
                      type: object
                      x-kubernetes-validations:
                      - message: tcp and udp need a port, and other protocols take none
                        rule: (self.protocol in ['tcp', 'udp']) == has(self.port)
                      - message: port must lie in 1-65535, with the lower end of a range first
                        rule: '!has(self.port) || self.port == ''any'' || (int(self.port.split(''-'')[0]) > 0 &&
                          int(self.port.split(''-'')[0]) <= int(self.port.split(''-'')[size(self.port.split(''-''))
                          - 1]) && int(self.port.split(''-'')[size(self.port.split(''-'')) - 1]) <= 65535)'
                      - message: a rule needs cidrs or peers
                        rule: (has(self.cidrs) && size(self.cidrs) > 0) || (has(self.peers) && size(self.peers)
                          > 0)
                      - message: cidrs must be ranges with no host bits set, such as 203.0.113.7/32
                        rule: '!has(self.cidrs) || self.cidrs.all(c, isCIDR(c) && cidr(c) in [cidr(c).masked()])'
                    maxItems: 50
                    type: array
                    description: Makes a firewall that drops all other inbound traffic. An empty list drops all
                      of it.
                  existing:
                    items:
                      maxLength: 253
                      minLength: 1
                      type: string
                    maxItems: 5
                    type: array
                    description: The names of firewalls to attach as they are. A server keeps one that leaves this
                      list.
                type: object
              labels:
                maxProperties: 32
                type: object
                description: Labels for the server at Hetzner, beside ours.
                additionalProperties:
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?)?$
                  type: string
            required:
            - type
            type: object
            x-kubernetes-validations:
            - message: set exactly one of imageName and imageURL
              rule: has(self.imageName) != has(self.imageURL)
            - message: imageURL and imageURLCommand need each other
              rule: has(self.imageURL) == (self.?imageURLCommand.orValue('') != '')
            - message: imageURLCommand must not contain ..
              rule: '!has(self.imageURLCommand) || !self.imageURLCommand.contains(''..'')'
            - message: type is immutable
              rule: 'has(self.type) ? has(oldSelf.type) && self.type == oldSelf.type : !has(oldSelf.type)'
            - message: imageName is immutable
              rule: 'has(self.imageName) ? has(oldSelf.imageName) && self.imageName == oldSelf.imageName : !has(oldSelf.imageName)'
            - message: imageURL is immutable
              rule: 'has(self.imageURL) ? has(oldSelf.imageURL) && self.imageURL == oldSelf.imageURL : !has(oldSelf.imageURL)'
            - message: imageURLCommand is immutable
              rule: 'has(self.imageURLCommand) ? has(oldSelf.imageURLCommand) && self.imageURLCommand == oldSelf.imageURLCommand
                : !has(oldSelf.imageURLCommand)'
            - message: sshKeys is immutable
              rule: 'has(self.sshKeys) ? has(oldSelf.sshKeys) && self.sshKeys == oldSelf.sshKeys : !has(oldSelf.sshKeys)'
            - message: placementGroupName is immutable
              rule: 'has(self.placementGroupName) ? has(oldSelf.placementGroupName) && self.placementGroupName ==
                oldSelf.placementGroupName : !has(oldSelf.placementGroupName)'
            - message: publicNetwork is immutable
              rule: self.?publicNetwork.?enableIPv4.orValue(true) == oldSelf.?publicNetwork.?enableIPv4.orValue(true)
                && self.?publicNetwork.?enableIPv6.orValue(true) == oldSelf.?publicNetwork.?enableIPv6.orValue(true)
            - message: fallbackTypes is immutable
              rule: 'has(self.fallbackTypes) ? has(oldSelf.fallbackTypes) && self.fallbackTypes == oldSelf.fallbackTypes
                : !has(oldSelf.fallbackTypes)'
            - message: labels is immutable
              rule: 'has(self.labels) ? has(oldSelf.labels) && self.labels == oldSelf.labels : !has(oldSelf.labels)'
            - message: firewall is immutable
              rule: 'has(self.firewall) ? has(oldSelf.firewall) && self.firewall == oldSelf.firewall : !has(oldSelf.firewall)'
            - message: fallbackTypes must not repeat type
              rule: '!has(self.fallbackTypes) || !(self.type in self.fallbackTypes)'
            - message: 'firewall needs a public interface: Hetzner''s firewalls do not filter private networks'
              rule: '!has(self.firewall) || self.?publicNetwork.?enableIPv4.orValue(true) || self.?publicNetwork.?enableIPv6.orValue(true)'
            - message: labels must have keys such as team or example.com/team
              rule: '!has(self.labels) || self.labels.all(k, k.matches(''^([a-z0-9][a-z0-9.-]{0,252}/)?[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$''))'
            - message: labels must not use caph-*, machine.caph-name, machine_type or hetzner.cloud/*
              rule: '!has(self.labels) || self.labels.all(k, !k.matches(''^(caph-.*|machine[.]caph-name|machine_type|hetzner[.]cloud/.*)$''))'
            - message: providerID cannot be changed once it is set
              rule: '!has(oldSelf.providerID) || !has(self.providerID) || oldSelf.providerID == '''' || self.providerID
                in ['''', oldSelf.providerID]'
          apiVersion:
            type: string
          kind:
            type: string
        required:
        - spec
        type: object
