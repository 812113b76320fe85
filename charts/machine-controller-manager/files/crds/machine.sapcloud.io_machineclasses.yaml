# Generated from crates/mcm-api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machineclasses.machine.sapcloud.io
spec:
  group: machine.sapcloud.io
  names:
    kind: MachineClass
    listKind: MachineClassList
    plural: machineclasses
    shortNames:
    - mcc
    singular: machineclass
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .provider
      name: Provider
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A MachineClass describes a kind of VM to a provider. It stays until its last
          Machine is gone.
        properties:
          apiVersion:
            description: machine.sapcloud.io/v1alpha1
            type: string
          credentialsSecretRef:
            description: >-
              A second Secret, usually with the cloud's credentials. Its keys win over those
              of secretRef.
            properties:
              name:
                description: The Secret's name.
                type: string
              namespace:
                description: Its namespace, which must be that of the class.
                type: string
            type: object
            x-kubernetes-map-type: atomic
          kind:
            description: The kind of this object.
            type: string
          metadata:
            type: object
          nodeTemplate:
            description: >-
              The Nodes that this class gives, so that an autoscaler can grow a pool from
              zero.
            properties:
              architecture:
                description: The processor architecture, such as amd64.
                type: string
              capacity:
                additionalProperties:
                  pattern: >-
                    ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+))?$
                  x-kubernetes-int-or-string: true
                description: A Node's resources. Needs cpu, gpu and memory.
                type: object
              instanceType:
                description: The provider's name for the size of the VM.
                type: string
              region:
                description: The VM's region.
                type: string
              virtualCapacity:
                additionalProperties:
                  pattern: >-
                    ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+))?$
                  x-kubernetes-int-or-string: true
                description: Extended resources that the controller adds to each Node's capacity.
                type: object
              zone:
                description: The VM's zone.
                type: string
            required:
            - capacity
            - instanceType
            - region
            - zone
            type: object
            x-kubernetes-preserve-unknown-fields: true
          provider:
            description: The provider that the class is meant for, such as AWS.
            type: string
          providerSpec:
            description: Image, size, network and so on, in the provider's own format.
            type: object
            x-kubernetes-preserve-unknown-fields: true
          secretRef:
            description: >-
              The Secret that is handed to the provider. Its key userData is the VM's boot
              script, in which <<BOOTSTRAP_TOKEN>> and <<MACHINE_NAME>> are filled in.
            properties:
              name:
                description: The Secret's name.
                type: string
              namespace:
                description: Its namespace, which must be that of the class.
                type: string
            type: object
            x-kubernetes-map-type: atomic
        required:
        - providerSpec
        type: object
    served: true
    storage: true
    subresources: {}
