# Generated from crates/mcm-api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machines.machine.sapcloud.io
spec:
  group: machine.sapcloud.io
  names:
    kind: Machine
    listKind: MachineList
    plural: machines
    shortNames:
    - mc
    singular: machine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.currentStatus.phase
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .metadata.labels.node
      name: Node
      type: string
    - jsonPath: .status.waitingFor
      name: Waiting for
      type: string
    - jsonPath: .metadata.annotations.machine\.sapcloud\.io/fallback-for
      name: Fallback for
      type: string
    - jsonPath: .spec.providerID
      name: ProviderID
      priority: 1
      type: string
    - jsonPath: .status.blockers[0].remedy
      name: Remedy
      priority: 1
      type: string
    - jsonPath: .spec.class.name
      name: Class
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A Machine is one VM and the Node that it becomes. Deleting it drains the Node
          and deletes the VM.
        properties:
          apiVersion:
            description: machine.sapcloud.io/v1alpha1
            type: string
          kind:
            description: The kind of this object.
            type: string
          metadata:
            type: object
          spec:
            description: The VM to create, and how to look after it.
            properties:
              class:
                description: The MachineClass, in the same namespace, that describes the VM.
                properties:
                  apiGroup:
                    description: Not needed. Changing it in a deployment starts a rollout.
                    type: string
                  kind:
                    description: MachineClass.
                    type: string
                  name:
                    description: The name of the class. Changing it in a deployment starts a rollout.
                    type: string
                type: object
              creationTimeout:
                description: >-
                  How long after its creation the Machine must be Running, or else is Failed. For
                  example 20m.
                pattern: ^[-+]?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                type: string
              disableHealthTimeout:
                description: If true, an unhealthy Machine stays Unknown and is never replaced.
                type: boolean
              drainTimeout:
                description: >-
                  How long a drain honours PodDisruptionBudgets before it deletes the remaining
                  pods. For example 2h.
                pattern: ^[-+]?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                type: string
              healthTimeout:
                description: How long the Machine may be Unknown before it is Failed. For example 10m.
                pattern: ^[-+]?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                type: string
              inPlaceUpdateTimeout:
                description: How long an in-place update may take. For example 20m.
                pattern: ^[-+]?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                type: string
              machinePreserveTimeout:
                description: How long a preserved Machine is kept. For example 96h.
                pattern: ^[-+]?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                type: string
              maxEvictRetries:
                description: Shortens the drain timeout to 20 seconds times this number.
                format: int32
                type: integer
              nodeConditions:
                description: >-
                  Comma-separated Node conditions that must be False in a healthy Machine.
                  Replaces the controller's list.
                type: string
              nodeTemplate:
                description: >-
                  Labels, annotations and taints to keep on the Node. What is removed here is
                  removed there.
                properties:
                  metadata:
                    description: The Node's labels and annotations.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations to pass on.
                        type: object
                      finalizers:
                        description: Finalizers to pass on. Nodes do not get them.
                        items:
                          type: string
                        type: array
                      labels:
                        additionalProperties:
                          type: string
                        description: Labels to pass on.
                        type: object
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  spec:
                    description: The Node's spec. Only the taints are applied.
                    properties:
                      configSource:
                        description: Stored, and without effect.
                        properties:
                          configMap:
                            description: The ConfigMap that holds it.
                            properties:
                              kubeletConfigKey:
                                description: The key of the configuration.
                                type: string
                              name:
                                description: The ConfigMap's name.
                                type: string
                              namespace:
                                description: Its namespace.
                                type: string
                              resourceVersion:
                                description: Its resource version.
                                type: string
                              uid:
                                description: Its UID.
                                type: string
                            required:
                            - kubeletConfigKey
                            - name
                            - namespace
                            type: object
                        type: object
                      externalID:
                        description: Stored, and without effect.
                        type: string
                      podCIDR:
                        description: Stored, and without effect.
                        type: string
                      podCIDRs:
                        description: Stored, and without effect.
                        items:
                          type: string
                        type: array
                        x-kubernetes-list-type: set
                      providerID:
                        description: Stored, and without effect.
                        type: string
                      taints:
                        description: The Node's taints, each identified by key and effect.
                        items:
                          description: Keeps pods that do not tolerate it off a Node.
                          properties:
                            effect:
                              description: NoSchedule, PreferNoSchedule or NoExecute.
                              type: string
                            key:
                              description: The taint's key, in the syntax of a label key.
                              type: string
                            timeAdded:
                              description: When it was added. Tolerations of a NoExecute taint count from here.
                              format: date-time
                              type: string
                            value:
                              description: Its value, in the syntax of a label value.
                              type: string
                          required:
                          - key
                          - effect
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      unschedulable:
                        description: Stored, and without effect.
                        type: boolean
                    type: object
                type: object
              providerID:
                description: >-
                  The provider's ID of the VM. The controller sets it, and creates no VM for a
                  Machine that has one.
                type: string
            type: object
          status:
            description: Where the Machine stands, and what it waits for.
            properties:
              addresses:
                description: The VM's addresses, when there is no target cluster.
                items:
                  description: An address of a VM.
                  properties:
                    address:
                      description: The address.
                      type: string
                    type:
                      description: Hostname, InternalIP, ExternalIP, InternalDNS or ExternalDNS.
                      type: string
                  required:
                  - type
                  - address
                  type: object
                type: array
              blockers:
                description: >-
                  The obstacles to its drain, its creation or its health, each with a remedy.
                  Those that waiting will not cure are first. At most 10.
                items:
                  description: One obstacle.
                  properties:
                    message:
                      description: The obstacle, as a sentence.
                      type: string
                    objects:
                      description: "The objects involved: first what causes it, then up to 10 of the pods that it holds."
                      items:
                        description: Names an object of the target cluster.
                        properties:
                          kind:
                            description: Its kind.
                            type: string
                          name:
                            description: Its name.
                            type: string
                          namespace:
                            description: Its namespace, if it has one.
                            type: string
                        type: object
                      type: array
                    reason:
                      description: >-
                        The kind of obstacle, as one word, such as BudgetAllowsNoEvictions or
                        NoCapacity.
                      type: string
                    remedy:
                      description: What would clear it.
                      type: string
                    since:
                      description: When it was first seen.
                      format: date-time
                      type: string
                    waitingHelps:
                      description: Whether it can clear with nobody stepping in.
                      type: boolean
                  type: object
                type: array
              conditions:
                description: The Node's conditions, copied whenever one of them changes its status.
                items:
                  description: One aspect of a Node's health.
                  properties:
                    lastHeartbeatTime:
                      description: When the Node had last reported it, at the time of the copy.
                      format: date-time
                      type: string
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, as a sentence.
                      type: string
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      description: The aspect, such as Ready or DiskPressure.
                      type: string
                  required:
                  - type
                  - status
                  type: object
                type: array
              currentStatus:
                description: The phase, and when it began.
                properties:
                  lastUpdateTime:
                    description: When the phase began.
                    format: date-time
                    type: string
                  phase:
                    description: "Pending: the VM exists and its Node is not ready yet. CrashLoopBackOff: the VM cannot be created, and is retried. Running: the Node is healthy. Unknown: it is unhealthy or missing. Failed: a timeout has passed, and a set will replace the Machine. Terminating: it is being deleted. Available: the VM exists, and there is no target cluster."
                    type: string
                  preserveExpiryTime:
                    description: When the Machine's preservation ends.
                    format: date-time
                    type: string
                  timeoutActive:
                    description: True in Pending, while the creation timeout runs.
                    type: boolean
                type: object
              lastKnownState:
                description: A note that the provider left for its own next call.
                type: string
              lastOperation:
                description: >-
                  What the controller is doing or did last. Its description says what holds the
                  Machine, and until when.
                properties:
                  description:
                    description: What happened or is awaited, in words.
                    type: string
                  errorCode:
                    description: The provider's code for a failed creation, such as ResourceExhausted.
                    type: string
                  lastUpdateTime:
                    description: When this last changed.
                    format: date-time
                    type: string
                  state:
                    description: "Processing, Successful, or Failed: the provider gave an error, or waiting will not help."
                    type: string
                  type:
                    description: Create, HealthCheck, Delete, InPlaceUpdate or DrainNode.
                    type: string
                type: object
              waitingFor:
                description: What the Machine waits for, in a few words. Empty when it waits for nothing.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
