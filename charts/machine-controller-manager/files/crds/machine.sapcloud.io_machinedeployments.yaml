# Generated from crates/mcm-api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machinedeployments.machine.sapcloud.io
spec:
  group: machine.sapcloud.io
  names:
    kind: MachineDeployment
    listKind: MachineDeploymentList
    plural: machinedeployments
    shortNames:
    - mcd
    singular: machinedeployment
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.updatedReplicas
      name: Up-to-date
      type: integer
    - jsonPath: .status.availableReplicas
      name: Available
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .status.conditions[?(@.type=="Progressing")].message
      name: Progress
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A MachineDeployment is a pool of Machines that is rolled when its template
          changes. It keeps one MachineSet for each revision.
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
            description: The size of the pool, its Machines, and how to roll them.
            properties:
              autoPreserveFailedMachineMax:
                description: How many Failed Machines are preserved without being asked for.
                format: int32
                type: integer
              minReadySeconds:
                description: >-
                  How long a new Machine must have been Running before a rollout removes an old
                  one for it.
                format: int32
                minimum: 0
                type: integer
              paused:
                description: If true, no rollout starts or goes on. Scaling and repairs do.
                type: boolean
              progressDeadlineSeconds:
                description: >-
                  After how long without progress a rollout is reported as stalled. Absent means
                  never.
                format: int32
                minimum: 0
                type: integer
              replicas:
                description: The number of Machines. Absent means 0.
                format: int32
                maximum: 10000
                minimum: 0
                type: integer
              revisionHistoryLimit:
                description: How many empty old sets to keep for rollbacks. Absent keeps all.
                format: int32
                minimum: 0
                type: integer
              rollbackTo:
                description: >-
                  Asks for a rollback. The controller restores that revision's template and
                  clears this field.
                properties:
                  revision:
                    description: The revision to restore. 0 means the previous one.
                    format: int64
                    type: integer
                type: object
              selector:
                description: Selects the pool's sets and Machines. It must match the template's labels.
                properties:
                  matchExpressions:
                    description: Further requirements.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: In, NotIn, Exists or DoesNotExist.
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must be there, with these values.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              strategy:
                description: How old Machines give way to new ones.
                properties:
                  inPlaceUpdate:
                    description: The bounds and orchestration of an InPlaceUpdate.
                    properties:
                      maxSurge:
                        description: >-
                          How many Machines there may be beyond replicas, terminating ones included. A
                          number, or a percentage that is rounded up.
                        minimum: 0
                        pattern: ^[+]?[0-9]+%$
                        x-kubernetes-int-or-string: true
                      maxUnavailable:
                        description: >-
                          How many of the replicas may be out of service. A number, or a percentage that
                          is rounded down. If both bounds are 0, this one is 1.
                        minimum: 0
                        pattern: ^[+]?[0-9]+%$
                        x-kubernetes-int-or-string: true
                      orchestrationType:
                        description: "Auto: the controller picks the next Node. Manual: you do, by labelling it."
                        enum:
                        - Auto
                        - Manual
                        type: string
                    type: object
                  rollingUpdate:
                    description: The bounds of a RollingUpdate, which needs both.
                    properties:
                      maxSurge:
                        description: >-
                          How many Machines there may be beyond replicas, terminating ones included. A
                          number, or a percentage that is rounded up.
                        minimum: 0
                        pattern: ^[+]?[0-9]+%$
                        x-kubernetes-int-or-string: true
                      maxUnavailable:
                        description: >-
                          How many of the replicas may be out of service. A number, or a percentage that
                          is rounded down. If both bounds are 0, this one is 1.
                        minimum: 0
                        pattern: ^[+]?[0-9]+%$
                        x-kubernetes-int-or-string: true
                    type: object
                  type:
                    description: RollingUpdate, Recreate or InPlaceUpdate.
                    enum:
                    - RollingUpdate
                    - Recreate
                    - InPlaceUpdate
                    type: string
                type: object
              template:
                description: >-
                  What Machines are made from. A change of class or metadata starts a rollout;
                  timeouts and the node template reach existing Machines without one.
                properties:
                  metadata:
                    description: The Machines' labels, annotations and finalizers.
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
                    description: The Machines' spec.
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
                type: object
            required:
            - template
            type: object
          status:
            default:
              observedGeneration: -1
            description: How the pool and its rollout stand.
            properties:
              availableReplicas:
                description: Those that are Running or Available.
                format: int32
                type: integer
              collisionCount:
                description: How often the name for a new set was already taken.
                format: int32
                type: integer
              conditions:
                description: >-
                  Ready, Reconciling, Stalled, Available and Progressing, and while they hold
                  ReplicaFailure and Frozen. Ready has the cause in its message.
                items:
                  description: One aspect of a set's or deployment's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    lastUpdateTime:
                      description: "On deployments only: when it was last renewed. The progress deadline counts from here."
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
                      description: The aspect.
                      type: string
                  required:
                  - type
                  - status
                  type: object
                type: array
              failedMachines:
                description: Machines whose last operation failed. At most 100.
                items:
                  description: A Machine whose last operation failed.
                  properties:
                    lastOperation:
                      description: What failed.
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
                    name:
                      description: The Machine's name.
                      type: string
                    ownerRef:
                      description: The name of its set.
                      type: string
                    providerID:
                      description: The ID of its VM.
                      type: string
                  type: object
                type: array
              history:
                description: >-
                  The last 50 Machines that were removed, the oldest first. It is for readers
                  only.
                items:
                  description: The removal of one Machine.
                  properties:
                    beganAt:
                      description: When its deletion began.
                      format: date-time
                      type: string
                    cause:
                      description: >-
                        Rollout, Repair, ScaleDown, Autoscaler, User, NeverJoined, NodeDeleted, Age,
                        CanaryFailed or Interruption.
                      type: string
                    endedAt:
                      description: When it was seen gone. Absent while it is being deleted.
                      format: date-time
                      type: string
                    message:
                      description: More about the cause.
                      type: string
                    name:
                      description: The Machine's name.
                      type: string
                    node:
                      description: The name of its Node.
                      type: string
                    overriddenPods:
                      description: >-
                        The pods that were deleted in spite of a PodDisruptionBudget, as
                        namespace/name. At most 20.
                      items:
                        type: string
                      type: array
                    providerID:
                      description: The ID of its VM.
                      type: string
                  type: object
                type: array
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              preservedFailedReplicas:
                description: Those that are Failed and preserved.
                format: int32
                type: integer
              readyReplicas:
                description: Those that are Running.
                format: int32
                type: integer
              replicas:
                description: All of the pool's Machines, terminating ones included.
                format: int32
                type: integer
              selector:
                description: The selector in query form, for the scale subresource.
                type: string
              unavailableReplicas:
                description: How many more the sets are asked for than are available.
                format: int32
                type: integer
              updatedReplicas:
                description: Those made from the present template.
                format: int32
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
