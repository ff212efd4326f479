# Written by `caph generate`. Change the source in caph/api instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hcloudmachinetemplates.infrastructure.cluster.x-k8s.io
  labels:
    cluster.x-k8s.io/v1beta2: v1beta1
    cluster.x-k8s.io/provider: infrastructure-hetzner
    clusterctl.cluster.x-k8s.io: ''
spec:
  group: infrastructure.cluster.x-k8s.io
  scope: Namespaced
  names:
    kind: HCloudMachineTemplate
    listKind: HCloudMachineTemplateList
    plural: hcloudmachinetemplates
    singular: hcloudmachinetemplate
    shortNames:
    - capihcmt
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
    - name: Type
      type: string
      jsonPath: .spec.template.spec.type
    - name: Image
      type: string
      jsonPath: .spec.template.spec.imageName
    - name: CPU
      type: string
      jsonPath: .status.capacity.cpu
    - name: Memory
      type: string
      jsonPath: .status.capacity.memory
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: HCloudMachines for a control plane or MachineDeployment. Its content cannot be changed.
        properties:
          metadata:
            type: object
          status:
            description: What the autoscaler needs to scale from zero.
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
              capacity:
                type: object
                description: The cpu, memory and ephemeral-storage of one machine.
                additionalProperties:
                  type: string
              nodeInfo:
                description: What kind of Node such a machine becomes.
                properties:
                  architecture:
                    enum:
                    - amd64
                    - arm64
                    type: string
                  operatingSystem:
                    default: linux
                    type: string
                required:
                - architecture
                type: object
            type: object
          spec:
            properties:
              template:
                properties:
                  metadata:
                    description: Labels and annotations for the objects made from this template.
                    properties:
                      labels:
                        type: object
                        additionalProperties:
                          type: string
                      annotations:
                        type: object
                        additionalProperties:
                          type: string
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
                        description: Types of the same architecture to try in turn when the one before is sold out
                          or retired.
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
                        description: Which public addresses the server gets. With neither, the cluster needs a private
                          network.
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
                                  description: Parts of the cluster at the other end, bare metal included. Their
                                    addresses are kept up to date.
                              type: object
                              x-kubernetes-validations:
                              - message: tcp and udp need a port, and other protocols take none
                                rule: (self.protocol in ['tcp', 'udp']) == has(self.port)
                              - message: port must lie in 1-65535, with the lower end of a range first
                                rule: '!has(self.port) || self.port == ''any'' || (int(self.port.split(''-'')[0])
                                  > 0 && int(self.port.split(''-'')[0]) <= int(self.port.split(''-'')[size(self.port.split(''-''))
                                  - 1]) && int(self.port.split(''-'')[size(self.port.split(''-'')) - 1]) <= 65535)'
                              - message: a rule needs cidrs or peers
                                rule: (has(self.cidrs) && size(self.cidrs) > 0) || (has(self.peers) && size(self.peers)
                                  > 0)
                              - message: cidrs must be ranges with no host bits set, such as 203.0.113.7/32
                                rule: '!has(self.cidrs) || self.cidrs.all(c, isCIDR(c) && cidr(c) in [cidr(c).masked()])'
                            maxItems: 50
                            type: array
                            description: Makes a firewall that drops all other inbound traffic. An empty list drops
                              all of it.
                          existing:
                            items:
                              maxLength: 253
                              minLength: 1
                              type: string
                            maxItems: 5
                            type: array
                            description: The names of firewalls to attach as they are. A server keeps one that leaves
                              this list.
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
                    - message: fallbackTypes must not repeat type
                      rule: '!has(self.fallbackTypes) || !(self.type in self.fallbackTypes)'
                    - message: 'firewall needs a public interface: Hetzner''s firewalls do not filter private networks'
                      rule: '!has(self.firewall) || self.?publicNetwork.?enableIPv4.orValue(true) || self.?publicNetwork.?enableIPv6.orValue(true)'
                    - message: labels must have keys such as team or example.com/team
                      rule: '!has(self.labels) || self.labels.all(k, k.matches(''^([a-z0-9][a-z0-9.-]{0,252}/)?[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$''))'
                    - message: labels must not use caph-*, machine.caph-name, machine_type or hetzner.cloud/*
                      rule: '!has(self.labels) || self.labels.all(k, !k.matches(''^(caph-.*|machine[.]caph-name|machine_type|hetzner[.]cloud/.*)$''))'
                required:
                - spec
                type: object
                description: The object to make.
            required:
            - template
            type: object
          apiVersion:
            type: string
          kind:
            type: string
        required:
        - spec
        type: object
