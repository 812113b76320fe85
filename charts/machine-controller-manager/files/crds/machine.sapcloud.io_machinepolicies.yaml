# Generated from crates/mcm-api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machinepolicies.machine.sapcloud.io
spec:
  group: machine.sapcloud.io
  names:
    kind: MachinePolicy
    listKind: MachinePolicyList
    plural: machinepolicies
    shortNames:
    - mcp
    singular: machinepolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.pools
      name: Pools
      type: integer
    - jsonPath: .status.disrupted
      name: Disrupted
      type: integer
    - jsonPath: .status.allowed
      name: Allowed
      type: integer
    - jsonPath: .status.conditions[?(@.type=="DisruptionAllowed")].reason
      name: Status
      type: string
    - jsonPath: .status.nextWindow.from
      name: Next window
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.maxAge
      name: Max age
      priority: 1
      type: string
    - jsonPath: .status.queue[0].machine
      name: Next machine
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="DisruptionAllowed")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A MachinePolicy says when, and how many at a time, the Machines of some
          MachineDeployments may be replaced.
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
            description: The pools, and the limits on their disruption.
            properties:
              canary:
                description: >-
                  Tries each new template on a few Machines first, and goes back to the last good
                  one if they fail.
                properties:
                  machines:
                    description: How many Machines of each pool are replaced first. Absent means 1.
                    format: int32
                    maximum: 10000
                    minimum: 1
                    type: integer
                  soak:
                    description: >-
                      For how long they are watched once their predecessors have gone. Absent means
                      10m.
                    maxLength: 64
                    pattern: ^[-+]?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                    type: string
                    x-kubernetes-validations:
                    - message: must not be negative
                      rule: duration(self) >= duration('0s')
                type: object
              doNotDisruptTimeout:
                description: >-
                  For how long the annotation machine.sapcloud.io/do-not-disrupt may hold a
                  Machine, from when it first did. Absent means for ever.
                maxLength: 64
                pattern: ^[-+]?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                type: string
                x-kubernetes-validations:
                - message: must not be negative
                  rule: duration(self) >= duration('0s')
              drain:
                description: How the Nodes of the selected pools are drained.
                properties:
                  rules:
                    description: >-
                      The first that matches a pod applies. The pod's label machine.sapcloud.io/drain
                      wins over them.
                    items:
                      description: What a drain does with some pods.
                      properties:
                        behavior:
                          description: >-
                            Evict, WaitCompleted (until the pod has finished, or the drain's deadline) or
                            Skip. Absent means Evict.
                          enum:
                          - Evict
                          - WaitCompleted
                          - Skip
                          type: string
                        namespaces:
                          description: Selects them by the labels of their namespace too. Absent selects all.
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
                        order:
                          description: A pod is evicted after every pod of a lower order has gone. Absent means 0.
                          format: int32
                          type: integer
                        pods:
                          description: Selects pods by their labels. Absent selects all.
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
                      type: object
                    maxItems: 64
                    type: array
                  surge:
                    description: >-
                      Whether a Deployment whose PodDisruptionBudget has no replica to spare gets one
                      more until its pod has moved.
                    type: boolean
                type: object
              freezes:
                description: When they may not, whatever the windows say.
                items:
                  description: A time in which no rollout and no replacement for age begins to drain a Node.
                  properties:
                    from:
                      description: When it begins, such as 2026-12-20T00:00:00Z.
                      format: date-time
                      type: string
                    reason:
                      description: What a pool that waits for it says.
                      type: string
                    until:
                      description: When it ends.
                      format: date-time
                      type: string
                  required:
                  - from
                  - until
                  type: object
                  x-kubernetes-validations:
                  - message: until must be later than from
                    rule: self.from < self.until
                maxItems: 256
                type: array
              maxAge:
                description: >-
                  A Machine is replaced when it is between 90% and 100% of this old, such as 720h
                  for 30 days.
                maxLength: 64
                pattern: ^[-+]?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                type: string
                x-kubernetes-validations:
                - message: must be longer than zero
                  rule: duration(self) > duration('0s')
              maxDisrupted:
                description: "How many Machines of all selected pools may be disrupted at a time: being deleted, updated in place, Unknown or Failed. A number, or a percentage of the pools' replicas that is rounded up."
                maximum: 1000000
                minimum: 0
                pattern: ^(100|[0-9]{1,2})%$
                x-kubernetes-int-or-string: true
              maxRepairs:
                description: >-
                  How many unhealthy Machines each pool repairs at a time. A number, or a
                  percentage of its replicas that is rounded up. Absent means 1.
                maximum: 1000000
                minimum: 0
                pattern: ^(100|[0-9]{1,2})%$
                x-kubernetes-int-or-string: true
              selector:
                description: >-
                  Selects MachineDeployments of this namespace by their own labels. {} selects
                  all.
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
              windows:
                description: >-
                  When rollouts and replacements for age may begin to drain a Node. None means
                  always.
                items:
                  description: A time of the week, by the clocks of one zone.
                  properties:
                    days:
                      description: "The days on which it opens: Mon, Tue, Wed, Thu, Fri, Sat or Sun. None means all."
                      items:
                        enum:
                        - Mon
                        - Tue
                        - Wed
                        - Thu
                        - Fri
                        - Sat
                        - Sun
                        type: string
                      type: array
                    from:
                      description: When it opens, such as "22:00". Quote it, or YAML may read a number.
                      pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                      type: string
                    timeZone:
                      description: An IANA time zone, such as Europe/Berlin. Absent means UTC.
                      maxLength: 64
                      pattern: ^[A-Za-z][-+_/A-Za-z0-9]*$
                      type: string
                      x-kubernetes-validations:
                      - message: must be an IANA time zone, such as Europe/Berlin
                        rule: self != 'Local' && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0
                    until:
                      description: When it closes, such as "04:00". A time at or before from is on the next day.
                      pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                      type: string
                  required:
                  - from
                  - until
                  type: object
                maxItems: 64
                type: array
            required:
            - selector
            type: object
          status:
            description: What is disrupted now, and what is next.
            properties:
              allowed:
                description: How many more the budget allows now. Absent without maxDisrupted.
                format: int32
                type: integer
              conditions:
                description: >-
                  Ready says whether the spec can be used. DisruptionAllowed says whether it
                  allows a disruption now, or why not.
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
              disrupted:
                description: >-
                  How many of their Machines are being deleted, updated in place, Unknown or
                  Failed.
                format: int32
                type: integer
              disruptedMachines:
                description: The names of the first 10 of those.
                items:
                  type: string
                type: array
              nextWindow:
                description: >-
                  The present or else the next time in which its windows and freezes allow
                  disruptions. Absent if they always do.
                properties:
                  from:
                    description: When it begins. Absent if it has begun.
                    format: date-time
                    type: string
                  until:
                    description: When it ends. Absent if it has no end.
                    format: date-time
                    type: string
                type: object
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              pools:
                description: How many MachineDeployments it selects.
                format: int32
                type: integer
              queue:
                description: The next 10 Machines to be replaced.
                items:
                  description: A Machine that is to be replaced.
                  properties:
                    cause:
                      description: Rollout, Age, CanaryFailed or User.
                      type: string
                    machine:
                      description: The Machine's name.
                      type: string
                    message:
                      description: The same as a sentence.
                      type: string
                    notBefore:
                      description: The earliest time at which it may go, if that is known and still ahead.
                      format: date-time
                      type: string
                    pool:
                      description: The name of its MachineDeployment.
                      type: string
                    reason:
                      description: What holds it, as one word.
                      type: string
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
