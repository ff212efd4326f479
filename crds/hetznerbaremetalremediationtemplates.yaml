# Written by `caph generate`. Change the source in caph/api instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hetznerbaremetalremediationtemplates.infrastructure.cluster.x-k8s.io
  labels:
    cluster.x-k8s.io/v1beta2: v1beta1
    cluster.x-k8s.io/provider: infrastructure-hetzner
    clusterctl.cluster.x-k8s.io: ''
    clusterctl.cluster.x-k8s.io/move: ''
spec:
  group: infrastructure.cluster.x-k8s.io
  scope: Namespaced
  names:
    kind: HetznerBareMetalRemediationTemplate
    listKind: HetznerBareMetalRemediationTemplateList
    plural: hetznerbaremetalremediationtemplates
    singular: hetznerbaremetalremediationtemplate
    shortNames:
    - hbrt
    categories:
    - cluster-api
  conversion:
    strategy: None
  versions:
  - name: v1beta1
    served: true
    storage: true
    subresources: {}
    additionalPrinterColumns:
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: What a MachineHealthCheck does about unhealthy dedicated servers.
        properties:
          metadata:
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
                            description: A machine that is unhealthy again this soon after a reboot cured it is
                              replaced.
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
                            description: Retire gives the host a permanent error once the reboots have failed. Reuse
                              is the default.
                        required:
                        - timeout
                        type: object
                    type: object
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
