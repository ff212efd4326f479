# Written by `caph generate`. Change the source in caph/api instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hetznerbaremetalhosts.infrastructure.cluster.x-k8s.io
  labels:
    cluster.x-k8s.io/v1beta2: v1beta1
    cluster.x-k8s.io/provider: infrastructure-hetzner
    clusterctl.cluster.x-k8s.io: ''
    clusterctl.cluster.x-k8s.io/move: ''
spec:
  group: infrastructure.cluster.x-k8s.io
  scope: Namespaced
  names:
    kind: HetznerBareMetalHost
    listKind: HetznerBareMetalHostList
    plural: hetznerbaremetalhosts
    singular: hetznerbaremetalhost
    shortNames:
    - hbmh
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
    - name: Server
      type: integer
      jsonPath: .spec.serverID
    - name: Machine
      type: string
      jsonPath: .spec.consumerRef.name
    - name: State
      type: string
      jsonPath: .status.provisioningState
    - name: IPv4
      type: string
      jsonPath: .status.ipv4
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
        description: A dedicated server in Hetzner's Robot that machines may claim and install.
        properties:
          metadata:
            type: object
          status:
            description: Mirrors what the claiming machine has recorded. It can be lost without harm.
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
              provisioningState:
                type: string
                description: The step that the host is in. Empty while it is neither claimed nor inspected.
              since:
                type: string
                description: When that step began.
              ipv4:
                type: string
              ipv6:
                type: string
              hardwareDetails:
                description: The hardware at the last inspection.
                properties:
                  ramGB:
                    type: integer
                    format: int64
                  cpu:
                    description: The processor.
                    properties:
                      arch:
                        type: string
                      model:
                        type: string
                      threads:
                        type: integer
                        format: int64
                    type: object
                  nics:
                    items:
                      description: A network interface.
                      properties:
                        name:
                          type: string
                        mac:
                          type: string
                        ip:
                          type: string
                      type: object
                    type: array
                  storage:
                    items:
                      description: A disk. Its name can change with every boot; its WWN does not.
                      properties:
                        name:
                          type: string
                        wwn:
                          type: string
                        sizeBytes:
                          type: integer
                          format: int64
                        sizeGB:
                          type: integer
                          format: int64
                        vendor:
                          type: string
                        model:
                          type: string
                        serialNumber:
                          type: string
                        hctl:
                          type: string
                        rota:
                          type: boolean
                      type: object
                    type: array
                type: object
            type: object
          spec:
            description: The server and its disks.
            properties:
              serverID:
                description: The server's number in Robot.
                type: integer
                format: int64
              rootDeviceHints:
                description: The disks that an installation erases. Without hints, the host's Ready condition lists
                  its disks.
                properties:
                  wwn:
                    maxLength: 256
                    type: string
                    description: The WWN of the one root disk, as `lsblk -d -o NAME,WWN` shows it.
                  raid:
                    description: The disks of a software RAID.
                    properties:
                      wwn:
                        description: At least two WWNs. The machine's installImage.swraid must be 1.
                        items:
                          maxLength: 256
                          type: string
                        maxItems: 64
                        type: array
                    type: object
                  rule:
                    description: Selects the disks that meet all its conditions. They must be blank, or hold what
                      caph wrote.
                    properties:
                      type:
                        enum:
                        - NVMe
                        - SSD
                        - HDD
                        type: string
                        description: SSD is a solid-state disk that is not NVMe.
                      model:
                        maxLength: 256
                        type: string
                        description: A part of the disk's model name, in any case.
                      minSizeGB:
                        minimum: 0
                        type: integer
                        description: The smallest size that matches, in 10^9 bytes, as sizeGB in the host's status.
                        format: int64
                      maxSizeGB:
                        minimum: 1
                        type: integer
                        description: The largest size that matches.
                        format: int64
                      count:
                        default: 1
                        description: How many disks must match, no more and no fewer. More than one needs installImage.swraid
                          1.
                        maximum: 64
                        minimum: 1
                        type: integer
                        format: int64
                    type: object
                    x-kubernetes-validations:
                    - message: minSizeGB must not exceed maxSizeGB
                      rule: '!has(self.minSizeGB) || !has(self.maxSizeGB) || self.minSizeGB <= self.maxSizeGB'
                type: object
                x-kubernetes-validations:
                - message: rule takes the place of wwn and raid.wwn; keep one
                  rule: '!has(self.rule) || ((!has(self.wwn) || self.wwn == '''') && (!has(self.raid) || !has(self.raid.wwn)
                    || size(self.raid.wwn) == 0))'
              maintenanceMode:
                type: boolean
                description: Keeps the host from being claimed or rebooted. A machine that has it is handed back
                  for replacement.
              description:
                type: string
                description: Free text.
              consumerRef:
                description: The machine that has claimed the host. Set by the controller.
                properties:
                  apiVersion:
                    type: string
                    description: The machine's API version.
                  kind:
                    type: string
                    description: HetznerBareMetalMachine.
                  name:
                    type: string
                    description: The machine's name. No other machine claims the host while this is set.
                  namespace:
                    type: string
                    description: The host's own namespace.
                  uid:
                    type: string
                    description: Takes no part in matching, since a move changes it.
                  resourceVersion:
                    type: string
                    description: Takes no part in matching.
                  fieldPath:
                    type: string
                    description: Takes no part in matching.
                type: object
              status:
                type: object
                description: Where Syself's provider keeps its state. We read it to take over a running host.
                x-kubernetes-preserve-unknown-fields: true
            required:
            - serverID
            type: object
            x-kubernetes-validations:
            - message: serverID is immutable
              rule: 'has(self.serverID) ? has(oldSelf.serverID) && self.serverID == oldSelf.serverID : !has(oldSelf.serverID)'
          apiVersion:
            type: string
          kind:
            type: string
        required:
        - spec
        type: object
