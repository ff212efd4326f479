# Written by `caph generate`. Change the source in caph/api instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hetznerclustertemplates.infrastructure.cluster.x-k8s.io
  labels:
    cluster.x-k8s.io/v1beta2: v1beta1
    cluster.x-k8s.io/provider: infrastructure-hetzner
    clusterctl.cluster.x-k8s.io: ''
spec:
  group: infrastructure.cluster.x-k8s.io
  scope: Namespaced
  names:
    kind: HetznerClusterTemplate
    listKind: HetznerClusterTemplateList
    plural: hetznerclustertemplates
    singular: hetznerclustertemplate
    shortNames:
    - hcclt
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
        description: A HetznerCluster for a ClusterClass. Its content cannot be changed.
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
                    description: What the cluster's machines share.
                    properties:
                      hetznerSecretRef:
                        description: The Secret with the Hetzner credentials, in the same namespace.
                        properties:
                          name:
                            default: hetzner
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            type: string
                          key:
                            description: Which entries of the Secret hold what.
                            properties:
                              hcloudToken:
                                description: The entry with the Cloud API token, which must allow writing.
                                maxLength: 253
                                type: string
                              hetznerRobotUser:
                                default: hetzner-robot-user
                                description: The entry with the Robot webservice user.
                                type: string
                              hetznerRobotPassword:
                                default: hetzner-robot-password
                                description: The entry with that user's password.
                                type: string
                              sshKey:
                                default: hcloud-ssh-key-name
                                description: The entry, if present, with the name of a further SSH key for all cloud
                                  servers.
                                type: string
                            type: object
                        required:
                        - key
                        type: object
                        x-kubernetes-validations:
                        - message: key.hcloudToken must be set
                          rule: self.key.?hcloudToken.orValue('') != ''
                      controlPlaneRegions:
                        description: The locations for control-plane machines, such as fsn1. They become the failure
                          domains.
                        items:
                          maxLength: 63
                          type: string
                        maxItems: 20
                        type: array
                      controlPlaneEndpoint:
                        description: Where the workload cluster's API is reached.
                        properties:
                          host:
                            description: If empty, it becomes the load balancer's address.
                            maxLength: 512
                            type: string
                          port:
                            description: The port that the load balancer listens on. If 0, it becomes controlPlaneLoadBalancer.port.
                            maximum: 65535
                            minimum: 0
                            type: integer
                            format: int64
                        type: object
                      controlPlaneLoadBalancer:
                        description: The load balancer in front of the API servers. Leaving this block out turns
                          it off.
                        properties:
                          enabled:
                            default: true
                            description: Without a load balancer, set controlPlaneEndpoint yourself.
                            type: boolean
                          name:
                            maxLength: 128
                            type: string
                            description: Borrows the existing load balancer of this name. It is given back, not
                              deleted, with the cluster.
                          region:
                            maxLength: 63
                            type: string
                            description: The location to create it in, such as fsn1.
                          public:
                            type: boolean
                            description: false leaves it no public interface, and makes its private address the
                              endpoint.
                          type:
                            default: lb11
                            description: Any load balancer type that Hetzner offers.
                            maxLength: 63
                            type: string
                          algorithm:
                            default: round_robin
                            description: How connections are spread over the targets.
                            enum:
                            - round_robin
                            - least_connections
                            type: string
                          port:
                            default: 6443
                            description: The port that the API servers listen on.
                            maximum: 65535
                            minimum: 1
                            type: integer
                            format: int64
                          extraServices:
                            items:
                              description: A further port that the load balancer forwards to the control-plane machines.
                              properties:
                                protocol:
                                  enum:
                                  - http
                                  - https
                                  - tcp
                                  type: string
                                  description: tcp if left out.
                                listenPort:
                                  description: The port on the load balancer.
                                  maximum: 65535
                                  minimum: 1
                                  type: integer
                                  format: int64
                                destinationPort:
                                  description: The port on the machines.
                                  maximum: 65535
                                  minimum: 1
                                  type: integer
                                  format: int64
                              required:
                              - listenPort
                              - destinationPort
                              type: object
                            maxItems: 50
                            type: array
                            description: Further ports to forward.
                          healthCheck:
                            description: How the load balancer judges an API server.
                            properties:
                              protocol:
                                default: tcp
                                description: tcp only connects; http and https send a request.
                                enum:
                                - tcp
                                - http
                                - https
                                type: string
                              port:
                                maximum: 65535
                                minimum: 1
                                type: integer
                                description: The API server's port if left out.
                                format: int64
                              intervalSeconds:
                                maximum: 60
                                minimum: 3
                                type: integer
                                description: The time between two checks.
                                format: int64
                              timeoutSeconds:
                                maximum: 60
                                minimum: 1
                                type: integer
                                description: How long one check may take.
                                format: int64
                              retries:
                                maximum: 5
                                minimum: 1
                                type: integer
                                description: How many checks must fail before a target gets no traffic.
                                format: int64
                              path:
                                type: string
                                description: The path to request, such as /readyz.
                              domain:
                                type: string
                                description: The Host header to send.
                              response:
                                type: string
                                description: Text that the reply must contain.
                              statusCodes:
                                items:
                                  type: string
                                type: array
                                description: Status codes that count as healthy; ? and * are wildcards.
                            type: object
                            x-kubernetes-validations:
                            - message: path, domain, response and statusCodes need protocol http or https
                              rule: self.protocol != 'tcp' || !(has(self.path) || has(self.domain) || has(self.response)
                                || has(self.statusCodes))
                          enableProxyProtocol:
                            type: boolean
                            description: Sends the PROXY header to the API servers' port.
                          targetAddressFamily:
                            enum:
                            - ipv4
                            - ipv6
                            - dualstack
                            type: string
                            description: Which addresses of a bare-metal machine become targets. Both if left out.
                        type: object
                        x-kubernetes-validations:
                        - message: 'public: false needs a load balancer of our own: a borrowed one keeps its interfaces'
                          rule: '!has(self.name) || self.?public.orValue(true)'
                        - message: extraServices must differ in listenPort
                          rule: '!has(self.extraServices) || self.extraServices.all(a, self.extraServices.exists_one(b,
                            a.listenPort == b.listenPort))'
                      hcloudNetwork:
                        description: The private network of the cluster's servers.
                        properties:
                          enabled:
                            description: Whether the cluster has a private network.
                            type: boolean
                          cidrBlock:
                            default: 10.0.0.0/16
                            description: The range of the whole network. An existing network keeps its own.
                            maxLength: 18
                            type: string
                            x-kubernetes-validations:
                            - message: must be an IPv4 range with no host bits set, such as 10.0.0.0/16
                              rule: isCIDR(self) && cidr(self) in [cidr(self).masked()] && cidr(self).ip().family()
                                == 4
                          subnetCidrBlock:
                            default: 10.0.0.0/24
                            description: The range that servers get their addresses from.
                            maxLength: 18
                            type: string
                            x-kubernetes-validations:
                            - message: must be an IPv4 range with no host bits set, such as 10.0.0.0/16
                              rule: isCIDR(self) && cidr(self) in [cidr(self).masked()] && cidr(self).ip().family()
                                == 4
                          networkZone:
                            default: eu-central
                            description: The zone that all of the cluster's locations lie in.
                            maxLength: 63
                            type: string
                          existing:
                            description: A network to borrow. The cluster gets its own subnet in it, and it outlives
                              the cluster.
                            properties:
                              name:
                                maxLength: 253
                                minLength: 1
                                type: string
                                description: The network's name.
                              id:
                                minimum: 1
                                type: integer
                                description: The network's ID.
                                format: int64
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of name and id
                              rule: has(self.name) != has(self.id)
                          natGateway:
                            maxLength: 15
                            type: string
                            description: The private address of your NAT gateway. The network gets a default route
                              through it.
                        required:
                        - enabled
                        type: object
                        x-kubernetes-validations:
                        - message: subnetCidrBlock must lie inside cidrBlock
                          rule: '!self.enabled || has(self.existing) || !isCIDR(self.cidrBlock) || !isCIDR(self.subnetCidrBlock)
                            || cidr(self.cidrBlock).containsCIDR(self.subnetCidrBlock)'
                        - message: 'existing and natGateway need enabled: true'
                          rule: self.enabled || !(has(self.existing) || has(self.natGateway))
                        - message: natGateway must be an IPv4 address inside the network
                          rule: '!has(self.natGateway) || (isIP(self.natGateway) && ip(self.natGateway).family()
                            == 4 && (has(self.existing) || cidr(self.cidrBlock).containsIP(self.natGateway)))'
                      vSwitch:
                        description: A vSwitch of the Robot account, which brings bare-metal hosts into the private
                          network.
                        properties:
                          id:
                            description: The vSwitch's ID in Robot. It is neither created nor cancelled for you.
                            minimum: 1
                            type: integer
                            format: int64
                          subnetCidrBlock:
                            description: The range that hosts get their addresses from. Its first address is their
                              gateway.
                            maxLength: 18
                            type: string
                            x-kubernetes-validations:
                            - message: must be an IPv4 range with no host bits set, such as 10.0.0.0/16
                              rule: isCIDR(self) && cidr(self) in [cidr(self).masked()] && cidr(self).ip().family()
                                == 4
                        required:
                        - id
                        - subnetCidrBlock
                        type: object
                        x-kubernetes-validations:
                        - message: subnetCidrBlock must be a /30 or larger
                          rule: '!isCIDR(self.subnetCidrBlock) || cidr(self.subnetCidrBlock).prefixLength() <= 30'
                      hcloudPlacementGroups:
                        items:
                          description: A group whose servers run on different physical hosts.
                          properties:
                            name:
                              description: What machines put in placementGroupName.
                              maxLength: 63
                              minLength: 1
                              type: string
                            type:
                              default: spread
                              description: Hetzner has no other type.
                              type: string
                              enum:
                              - spread
                            overflow:
                              type: boolean
                              description: Opens a further group for each ten machines. Servers are then spread
                                only within each group.
                          required:
                          - name
                          type: object
                        maxItems: 50
                        type: array
                        description: Placement groups to create. One that leaves this list is deleted once it is
                          empty.
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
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
                      sshKeys:
                        description: The SSH keys for servers and rescue systems.
                        properties:
                          hcloud:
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
                            description: Keys for the cloud servers whose machine names none.
                          robotRescueSecretRef:
                            description: A Secret with an SSH key pair, in the same namespace.
                            properties:
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                type: string
                              key:
                                description: Which entries of the Secret hold what.
                                properties:
                                  name:
                                    description: The entry with the key's name in Robot.
                                    maxLength: 253
                                    type: string
                                  publicKey:
                                    description: The entry with the public key.
                                    maxLength: 253
                                    type: string
                                  privateKey:
                                    description: The entry with the private key.
                                    maxLength: 253
                                    type: string
                                required:
                                - name
                                - publicKey
                                - privateKey
                                type: object
                            required:
                            - name
                            - key
                            type: object
                        type: object
                      skipCreatingHetznerSecretInWorkloadCluster:
                        type: boolean
                        description: true never copies the credentials into the workload cluster, and false always
                          does. If left out, they are copied where a copy exists already, or a Hetzner CCM or CSI
                          driver runs.
                      cloudControllerManager:
                        description: Who serves the workload cluster's nodes, routes and Services, and how.
                        properties:
                          mode:
                            enum:
                            - embedded
                            - external
                            type: string
                            description: embedded always serves the cluster, and external never does. If left out,
                              it is served unless it runs Hetzner's cloud controller manager or Syself's fork.
                          routes:
                            type: boolean
                            description: Whether each cloud node's pod range gets a route in the private network.
                              On if left out.
                          addressFamily:
                            enum:
                            - ipv4
                            - ipv6
                            - dualstack
                            type: string
                            description: Which public addresses a Node reports. ipv4 if left out.
                          robotInternalRanges:
                            items:
                              maxLength: 18
                              type: string
                              x-kubernetes-validations:
                              - message: must be an IPv4 range with no host bits set, such as 10.0.0.0/16
                                rule: isCIDR(self) && cidr(self) in [cidr(self).masked()] && cidr(self).ip().family()
                                  == 4
                            maxItems: 20
                            type: array
                            description: The vSwitch ranges that Robot nodes have their private addresses in, besides
                              the network's own vSwitch subnets. A kubelet gets a certificate for such an address
                              only if it lies in one of them.
                          loadBalancers:
                            description: The defaults for the load balancers of Services, as HCCM's HCLOUD_LOAD_BALANCERS_*
                              variables.
                            properties:
                              enabled:
                                type: boolean
                                description: false leaves Services of type LoadBalancer to another controller.
                              location:
                                type: string
                                description: Where load balancers are created. The first of controlPlaneRegions
                                  if left out.
                              networkZone:
                                type: string
                                description: The network zone in which they are created, if no location is given.
                              type:
                                type: string
                                description: Their type, such as lb21.
                              algorithmType:
                                enum:
                                - round_robin
                                - least_connections
                                type: string
                                description: How connections are spread.
                              usePrivateIP:
                                type: boolean
                                description: Whether nodes are reached through the private network.
                              disablePrivateIngress:
                                type: boolean
                                description: true leaves the private address out of a Service's status.
                              disablePublicNetwork:
                                type: boolean
                                description: true turns the public interface off.
                              disableIPv6:
                                type: boolean
                                description: true leaves the IPv6 address out of a Service's status.
                              privateSubnetIPRange:
                                maxLength: 18
                                type: string
                                description: The subnet from which they take their private address.
                                x-kubernetes-validations:
                                - message: must be an IPv4 range with no host bits set, such as 10.0.0.0/16
                                  rule: isCIDR(self) && cidr(self) in [cidr(self).masked()] && cidr(self).ip().family()
                                    == 4
                              usesProxyprotocol:
                                type: boolean
                                description: Whether listeners send the PROXY protocol header.
                              healthCheckInterval:
                                maxLength: 20
                                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$|^[0-9]+$
                                type: string
                                description: The time between health checks, such as 15s.
                              healthCheckTimeout:
                                maxLength: 20
                                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$|^[0-9]+$
                                type: string
                                description: When a health check has failed, such as 10s.
                              healthCheckRetries:
                                minimum: 0
                                type: integer
                                description: How many failed checks make a target unhealthy.
                                format: int64
                            type: object
                          gate:
                            type: boolean
                            description: false lets further control-plane machines start before the first Node has
                              a CCM and a CNI.
                        type: object
                    required:
                    - hetznerSecretRef
                    - controlPlaneRegions
                    - sshKeys
                    type: object
                    x-kubernetes-validations:
                    - message: 'controlPlaneLoadBalancer.public: false needs hcloudNetwork'
                      rule: self.?controlPlaneLoadBalancer.?public.orValue(true) || self.?hcloudNetwork.?enabled.orValue(false)
                    - message: vSwitch needs hcloudNetwork
                      rule: '!has(self.vSwitch) || (has(self.hcloudNetwork) && self.hcloudNetwork.enabled)'
                    - message: vSwitch needs hcloudNetwork.networkZone eu-central, the only zone with bare metal
                      rule: '!has(self.vSwitch) || !has(self.hcloudNetwork) || (self.hcloudNetwork.networkZone ==
                        ''eu-central'')'
                    - message: vSwitch.subnetCidrBlock must lie inside hcloudNetwork.cidrBlock
                      rule: '!has(self.vSwitch) || !has(self.hcloudNetwork) || (has(self.hcloudNetwork.existing)
                        || cidr(self.hcloudNetwork.cidrBlock).containsCIDR(self.vSwitch.subnetCidrBlock))'
                    - message: vSwitch.subnetCidrBlock must not overlap hcloudNetwork.subnetCidrBlock
                      rule: '!has(self.vSwitch) || !has(self.hcloudNetwork) || (!cidr(self.hcloudNetwork.subnetCidrBlock).containsCIDR(self.vSwitch.subnetCidrBlock)
                        && !cidr(self.vSwitch.subnetCidrBlock).containsCIDR(self.hcloudNetwork.subnetCidrBlock))'
                    - message: 'natGateway must not lie in vSwitch.subnetCidrBlock: Hetzner routes nothing through
                        a vSwitch'
                      rule: '!has(self.vSwitch) || !has(self.hcloudNetwork) || (!has(self.hcloudNetwork.natGateway)
                        || !cidr(self.vSwitch.subnetCidrBlock).containsIP(self.hcloudNetwork.natGateway))'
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
