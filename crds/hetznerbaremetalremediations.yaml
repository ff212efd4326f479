# Written by `caph generate`. Change the source in caph/api instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hetznerbaremetalremediations.infrastructure.cluster.x-k8s.io
  labels:
    cluster.x-k8s.io/v1beta2: v1beta1
    cluster.x-k8s.io/provider: infrastructure-hetzner
    clusterctl.cluster.x-k8s.io: ''
spec:
  group: infrastructure.cluster.x-k8s.io
  scope: Namespaced
  names:
    kind: HetznerBareMetalRemediation
    listKind: HetznerBareMetalRemediationList
    plural: hetznerbaremetalremediations
    singular: hetznerbaremetalremediation
    shortNames:
    - hbr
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
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Reboots
      type: integer
      jsonPath: .status.retryCount
    - name: Limit
      type: integer
      jsonPath: .spec.strategy.retryLimit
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
        description: A MachineHealthCheck's request to reboot an unhealthy dedicated server.
        properties:
          metadata:
            type: object
          status:
            description: How far the remediation is.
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
              phase:
                type: string
                description: Running, Waiting, Succeeded or Deleting machine.
              retryCount:
                type: integer
                description: The reboots so far.
                format: int64
              lastRemediated:
                type: string
                description: When the last one was asked for.
            type: object
          spec:
            description: What to try.
            properties:
              strategy:
                description: How often to reboot an unhealthy host before Cluster API replaces its machine.
                properties:
                  type:
                    default: Reboot
                    description: There is no other.
                    type: string
                    enum:
                    - Reboot
                  retryLimit:
                    minimum: 0
                    type: integer
                    description: The number of reboots. With none, the machine is replaced at once.
                    format: int64
                  timeout:
                    description: How long the machine has to recover after each reboot.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 180s or 5m, and not negative
                      rule: duration(self) >= duration('0s')
                  cooldown:
                    default: 30m
                    description: A machine that is unhealthy again this soon after a reboot cured it is replaced.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 180s or 5m, and not negative
                      rule: duration(self) >= duration('0s')
                  onExhaustion:
                    enum:
                    - Reuse
                    - Retire
                    type: string
                    description: Retire gives the host a permanent error once the reboots have failed. Reuse is
                      the default.
                required:
                - timeout
                type: object
            type: object
          apiVersion:
            type: string
          kind:
            type: string
        type: object
