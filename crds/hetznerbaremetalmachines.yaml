# Written by `caph generate`. Change the source in caph/api instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hetznerbaremetalmachines.infrastructure.cluster.x-k8s.io
  labels:
    cluster.x-k8s.io/v1beta2: v1beta1
    cluster.x-k8s.io/provider: infrastructure-hetzner
    clusterctl.cluster.x-k8s.io: ''
spec:
  group: infrastructure.cluster.x-k8s.io
  scope: Namespaced
  names:
    kind: HetznerBareMetalMachine
    listKind: HetznerBareMetalMachineList
    plural: hetznerbaremetalmachines
    singular: hetznerbaremetalmachine
    shortNames:
    - hbmm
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
    - name: Host
      type: string
      jsonPath: .status.host
    - name: Phase
      type: string
      jsonPath: .status.phase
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
        description: A dedicated server for a Machine. It claims a HetznerBareMetalHost and installs it.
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
              phase:
                type: string
                description: The provisioning state of the machine's host.
              host:
                type: string
                description: The name of the claimed host.
            type: object
          spec:
            description: Which host to claim and what to install on it.
            properties:
              providerID:
                maxLength: 512
                type: string
                description: Set by the controller. The Node carries the same value.
              installImage:
                description: What to install, and how to divide the disks.
                properties:
                  image:
                    description: 'An archive of a root file system: either path, or name and url.'
                    properties:
                      path:
                        maxLength: 1024
                        type: string
                        description: A file in the rescue system, such as Hetzner's images in /root/.oldroot/nfs/images.
                      url:
                        maxLength: 4096
                        pattern: ^\S*$
                        type: string
                        description: An https, http or oci URL. It is downloaded and checked before any disk is
                          written.
                      name:
                        maxLength: 200
                        type: string
                        description: What installimage takes the download for, such as Ubuntu-2404-noble-amd64-base.
                    type: object
                  imageURLCommand:
                    maxLength: 253
                    pattern: ^([a-z][a-z0-9._-]*)?$
                    type: string
                    description: The name of a program in the controller's folder /shared that replaces installimage.
                  deviceStringType:
                    enum:
                    - ''
                    - short
                    - wwn
                    type: string
                    description: 'How that program is told the disks: by short name, such as sda (the default),
                      or by WWN.'
                  partitions:
                    items:
                      description: A partition on each root disk.
                      properties:
                        mount:
                          description: A path, swap, lvm for a volume group, or btrfs.NAME for a volume with subvolumes.
                          maxLength: 255
                          pattern: ^[A-Za-z0-9_./@+-]+$
                          type: string
                        fileSystem:
                          description: ext2, ext3, ext4, xfs, btrfs, swap or esp, or the name of the volume group.
                          maxLength: 255
                          pattern: ^[A-Za-z0-9_./@+-]+$
                          type: string
                        size:
                          description: Such as 512M or 20G. The last partition may have all.
                          maxLength: 255
                          pattern: ^[A-Za-z0-9_./@+-]+$
                          type: string
                      required:
                      - mount
                      - fileSystem
                      - size
                      type: object
                    maxItems: 64
                    type: array
                  logicalVolumeDefinitions:
                    items:
                      description: A logical volume.
                      properties:
                        vg:
                          description: The volume group, which a partition with the mount lvm defines.
                          maxLength: 255
                          pattern: ^[A-Za-z0-9_./@+-]+$
                          type: string
                        name:
                          description: The volume's name within its group.
                          maxLength: 255
                          pattern: ^[A-Za-z0-9_./@+-]+$
                          type: string
                        mount:
                          description: A path, swap or none.
                          maxLength: 255
                          pattern: ^[A-Za-z0-9_./@+-]+$
                          type: string
                        filesystem:
                          description: ext2, ext3, ext4, xfs, btrfs or swap.
                          maxLength: 255
                          pattern: ^[A-Za-z0-9_./@+-]+$
                          type: string
                        size:
                          description: Such as 20G. The last volume of a group may have all.
                          maxLength: 255
                          pattern: ^[A-Za-z0-9_./@+-]+$
                          type: string
                      required:
                      - vg
                      - name
                      - mount
                      - filesystem
                      - size
                      type: object
                    maxItems: 64
                    type: array
                  btrfsDefinitions:
                    items:
                      description: A btrfs subvolume.
                      properties:
                        volume:
                          description: The mount of its partition, such as btrfs.1.
                          maxLength: 255
                          pattern: ^[A-Za-z0-9_./@+-]+$
                          type: string
                        subvolume:
                          description: Its name, such as @home.
                          maxLength: 255
                          pattern: ^[A-Za-z0-9_./@+-]+$
                          type: string
                        mount:
                          description: A path.
                          maxLength: 255
                          pattern: ^[A-Za-z0-9_./@+-]+$
                          type: string
                      required:
                      - volume
                      - subvolume
                      - mount
                      type: object
                    maxItems: 64
                    type: array
                  postInstallScript:
                    maxLength: 262144
                    type: string
                    description: Run by bash inside the new system. It must leave cloud-init installed, and end
                      with status 0.
                  swraid:
                    default: 0
                    description: 1 builds a software RAID from the disks in the host's rootDeviceHints.
                    enum:
                    - 0
                    - 1
                    type: integer
                    format: int64
                  swraidLevel:
                    default: 1
                    description: The RAID level, if swraid is 1. All but 1 need a /boot partition.
                    enum:
                    - 0
                    - 1
                    - 5
                    - 6
                    - 10
                    type: integer
                    format: int64
                required:
                - image
                type: object
                x-kubernetes-validations:
                - message: image needs either path, or name and url
                  rule: self.?imageURLCommand.orValue('') != '' || self.image.?path.orValue('') != '' || (self.image.?url.orValue('')
                    != '' && self.image.?name.orValue('') != '')
                - message: image.url must start with oci:// or be the http(s) URL of a tar archive
                  rule: self.?imageURLCommand.orValue('') != '' || self.image.?url.orValue('') == '' || self.image.url.startsWith('oci://')
                    || self.image.url.matches(r'^https?://[^?]*\.(tar|tar\.gz|tar\.bz|tar\.bz2|tar\.xz|tar\.zst|tgz|tbz|tbz2|txz)([?]|$)')
                - message: with imageURLCommand, image needs url and nothing else
                  rule: '!(self.?imageURLCommand.orValue('''') != '''') || (self.image.?url.orValue('''') != ''''
                    && self.image.?name.orValue('''') == '''' && self.image.?path.orValue('''') == '''')'
                - message: deviceStringType needs imageURLCommand
                  rule: self.?imageURLCommand.orValue('') != '' || self.?deviceStringType.orValue('') == ''
                - message: imageURLCommand must not contain ..
                  rule: '!has(self.imageURLCommand) || !self.imageURLCommand.contains(''..'')'
              hostSelector:
                description: Which hosts of the namespace the machine may claim. All conditions must hold.
                properties:
                  matchLabels:
                    type: object
                    description: Labels that the host must have, with these values.
                    additionalProperties:
                      type: string
                  matchExpressions:
                    items:
                      description: A condition on one label.
                      properties:
                        key:
                          description: The label's name.
                          maxLength: 317
                          type: string
                        operator:
                          description: In, NotIn, Exists, DoesNotExist, Gt or Lt, or one of =, ==, != and !.
                          maxLength: 16
                          type: string
                        values:
                          description: What the label is compared with. Gt and Lt take one whole number.
                          items:
                            maxLength: 63
                            type: string
                          maxItems: 256
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: operator must be one of In, NotIn, Exists, DoesNotExist, !, =, ==, !=, Gt and Lt
                        rule: self.operator.lowerAscii() in ['in', 'notin', 'exists', 'doesnotexist', '!', '=',
                          '==', '!=', 'gt', 'lt']
                    maxItems: 32
                    type: array
                type: object
              sshSpec:
                description: If left out, the installed system gets the cluster's rescue key.
                properties:
                  secretRef:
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
                  portAfterInstallImage:
                    default: 22
                    description: The port of the installed system's sshd. postInstallScript has to configure any
                      other than 22.
                    maximum: 65535
                    minimum: 0
                    type: integer
                    format: int64
                  portAfterCloudInit:
                    maximum: 65535
                    minimum: 0
                    type: integer
                    description: Tried as well, for bootstrap data that moves sshd to another port.
                    format: int64
                  noSSHAfterInstallImage:
                    type: boolean
                    description: For systems without sshd, such as Talos. Reboots and the release then go through
                      Robot.
                required:
                - secretRef
                type: object
              skipCheckDisk:
                type: boolean
                description: Install also on disks that fail their health check.
            required:
            - installImage
            type: object
            x-kubernetes-validations:
            - message: installImage is immutable
              rule: 'has(self.installImage) ? has(oldSelf.installImage) && self.installImage == oldSelf.installImage
                : !has(oldSelf.installImage)'
            - message: sshSpec is immutable
              rule: 'has(self.sshSpec) ? has(oldSelf.sshSpec) && self.sshSpec == oldSelf.sshSpec : !has(oldSelf.sshSpec)'
            - message: hostSelector is immutable
              rule: 'has(self.hostSelector) ? has(oldSelf.hostSelector) && self.hostSelector == oldSelf.hostSelector
                : !has(oldSelf.hostSelector)'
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
