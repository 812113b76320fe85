# A plain Prometheus rule file. In its PrometheusRule, the chart narrows the job selector to the release.
# It also lets the values change each alert's `for`, its severity, each number after > or <, and its range. So give an
# alert one range at most, and quote none of these in its summary.
groups:
  - name: machine-controller-manager
    rules:
      - alert: MachineControllerHasNoLeader
        expr: |-
          absent(mcm_leader{job="machine-controller-manager"})
          or max by (namespace) (mcm_leader{job="machine-controller-manager"}) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No process runs the controllers, so no Machine is created, repaired or deleted.
          description: Check the controller's pod and its log, and who holds its Leases.
          runbook_url: docs/runbook.md#machinecontrollerhasnoleader
      - alert: MachineControllerCannotSeeCluster
        expr: |-
          max by (namespace) (mcm_machine_controller_frozen{job="machine-controller-manager"}) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: An API server is out of the controller's sight, so repairs and drains wait.
          description: Check the API server, the network and the controller's credentials. No restart is needed.
          runbook_url: docs/runbook.md#machinecontrollercannotseecluster
      - alert: MachineControllerKeepsFailing
        expr: |-
          sum by (namespace, controller) (rate(mcm_reconcile_errors_total{job="machine-controller-manager"}[15m])) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.controller }} controller keeps retrying work that fails.
          description: The log names the error. Check the controller's role, the admission policies, the quotas and the provider.
          runbook_url: docs/runbook.md#machinecontrollerkeepsfailing
      - alert: MachineProviderKeepsFailing
        expr: |-
          sum by (namespace, operation, error_code) (
            rate(mcm_cloud_api_driver_requests_failed_total{job="machine-controller-manager"}[15m])
          ) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The provider keeps answering {{ $labels.operation }} with {{ $labels.error_code }}.
          description: Run `kubectl machine status` for the Machines, the cloud's own words and the remedy.
          runbook_url: docs/runbook.md#machineproviderkeepsfailing
      - alert: MachineHasProblem
        expr: |-
          count by (namespace, pool, reason, remedy) (mcm_machine_problem{job="machine-controller-manager", pool!=""})
          or count by (namespace, name, reason, remedy) (mcm_machine_problem{job="machine-controller-manager", pool=""})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ if $labels.pool }}Machines of pool {{ $labels.pool }} are{{ else }}Machine {{ $labels.name }} is{{ end }}
            held by {{ $labels.reason }}.
          description: >-
            {{ $labels.remedy }}
          runbook_url: docs/runbook.md#machinehasproblem
      - alert: MachinesFailToJoin
        expr: |-
          sum by (namespace, pool) (
            increase(mcm_machine_removals_total{job="machine-controller-manager", cause="NeverJoined"}[1h])
          ) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Machines of pool {{ $labels.pool }} were given up because they never joined the cluster.
          description: >-
            Read a new VM's boot log, and check its way to the API server. If no VM was made, check the class.
          runbook_url: docs/runbook.md#machinesfailtojoin
      - alert: MachineDrainBlocked
        expr: |-
          sum by (namespace, reason) (mcm_drain_blockers{job="machine-controller-manager", waiting_helps="false"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A drain is held by {{ $labels.reason }}, which waiting will not cure.
          description: Correct the budget, the policy or the permission. `kubectl machine status` names it.
          runbook_url: docs/runbook.md#machinedrainblocked
      - alert: MachineDrainNearsDeadline
        expr: |-
          min by (namespace, name, pool) (mcm_drain_budget_remaining_seconds{job="machine-controller-manager"}) < 1800
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: >-
            A budget still holds the drain of Machine {{ $labels.name }}, and will soon be overridden.
          description: >-
            Its pods are deleted in {{ $value | humanizeDuration }}. Make the workload healthy, or raise the Machine's
            drainTimeout. `kubectl machine explain {{ $labels.name }}` names the budget.
          runbook_url: docs/runbook.md#machinedrainnearsdeadline
      - alert: MachineBudgetOverridden
        expr: |-
          min by (namespace, name, pool) (mcm_drain_override_age_seconds{job="machine-controller-manager"}) < 3600
        for: 0s
        labels:
          severity: warning
        annotations:
          summary: >-
            The drain of Machine {{ $labels.name }} deleted pods in spite of a budget.
          description: >-
            Check that the workload has recovered. The Event BudgetsOverridden names the pods.
          runbook_url: docs/runbook.md#machinebudgetoverridden
      - alert: MachineStuckTerminating
        expr: |-
          max by (namespace, name) (mcm_machine_current_status_phase{job="machine-controller-manager"}) == -4
        for: 3h
        labels:
          severity: warning
        annotations:
          summary: Machine {{ $labels.name }} has been Terminating for longer than the default drain timeout.
          description: Mend what `kubectl machine explain {{ $labels.name }}` says it waits for. Do not remove its finalizer.
          runbook_url: docs/runbook.md#machinestuckterminating
      - alert: MachinePoolNotReady
        expr: |-
          max by (namespace, kind, pool) (
            mcm_pool_ready{job="machine-controller-manager", reason!~"WaitingForPolicy|CanarySoaking|CanaryFailed"}
          ) == 0
          unless sum by (namespace, kind, pool) (
            increase(mcm_machine_removals_total{job="machine-controller-manager", cause=~"Rollout|Age"}[30m])
          ) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: >-
            Pool {{ $labels.pool }} is not Ready
            {{- range printf "mcm_pool_ready{namespace=%q,kind=%q,pool=%q}" $labels.namespace $labels.kind $labels.pool | query }}
            ({{ .Labels.reason }}){{ end }}, and no rollout advances.
          description: >-
            Run `kubectl machine explain {{ $labels.kind }}/{{ $labels.pool }}` for the cause and the remedy.
          runbook_url: docs/runbook.md#machinepoolnotready
      - alert: MachinePoolShort
        expr: |-
          max by (namespace, name) (mcm_machine_deployment_status_available_replicas{job="machine-controller-manager"})
          < max by (namespace, name) (mcm_machine_deployment_info_spec_replicas{job="machine-controller-manager"})
        for: 45m
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.name }} has fewer available Machines than it asks for.
          description: Run `kubectl machine explain mcd/{{ $labels.name }}` for the cause and the remedy.
          runbook_url: docs/runbook.md#machinepoolshort
      - alert: MachineRolloutStalled
        expr: |-
          max by (namespace, name) (
            mcm_machine_deployment_status_condition{job="machine-controller-manager", condition="Progressing"}
          ) == 0
          unless max by (namespace, name) (
            label_replace(mcm_pool_ready{job="machine-controller-manager", reason="CanaryFailed"}, "name", "$1", "pool", "(.*)")
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The rollout of pool {{ $labels.name }} makes no progress.
          description: Mend the cause that `kubectl machine explain mcd/{{ $labels.name }}` gives, or undo the rollout.
          runbook_url: docs/runbook.md#machinerolloutstalled
      - alert: MachineCanaryFailed
        expr: |-
          max by (namespace, pool) (mcm_pool_ready{job="machine-controller-manager", reason="CanaryFailed"}) == 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: The canary of pool {{ $labels.pool }} failed, so its new template is not rolled out.
          description: >-
            `kubectl machine explain mcd/{{ $labels.pool }}` gives the evidence. Correct the template, or retry the rollout.
          runbook_url: docs/runbook.md#machinecanaryfailed
      # Eight days. A weekly window can rightly make a Machine seven days late.
      - alert: MachinePastMaxAge
        expr: |-
          max by (namespace, pool) (mcm_pool_oldest_machine_age_seconds{job="machine-controller-manager"})
          - max by (namespace, pool) (mcm_pool_max_age_seconds{job="machine-controller-manager"}) > 691200
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: A Machine of pool {{ $labels.pool }} is {{ $value | humanizeDuration }} past its maxAge.
          description: Run `kubectl machine plan {{ $labels.pool }}` to see what its replacement waits for.
          runbook_url: docs/runbook.md#machinepastmaxage
      - alert: MachinePolicyInvalid
        expr: |-
          min by (namespace, name) (mcm_policy_valid{job="machine-controller-manager"}) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: MachinePolicy {{ $labels.name }} is invalid, so its pools are neither rolled out nor replaced for age.
          description: Correct the field that `kubectl machine status` names, or delete the policy.
          runbook_url: docs/runbook.md#machinepolicyinvalid
      - alert: MachineRepairsHeld
        expr: |-
          sum by (namespace) (mcm_holds{job="machine-controller-manager", kind="outage"}) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Most Machines of a pool are unhealthy, so their replacement is held.
          description: Look for a shared cause, such as the network, the zone or a DaemonSet.
          runbook_url: docs/runbook.md#machinerepairsheld
      - alert: MachineSetFrozen
        expr: |-
          sum by (namespace) (mcm_holds{job="machine-controller-manager", kind="overshoot"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A MachineSet has too many Machines, and creates no more.
          description: Look for something else that creates its Machines, or for drains that do not end.
          runbook_url: docs/runbook.md#machinesetfrozen
      - alert: MachineOrphansKept
        expr: |-
          sum by (namespace, kind) (mcm_holds{job="machine-controller-manager", kind=~"serving_orphan|many_orphans"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: VMs that no Machine owns are kept ({{ $labels.kind }}).
          description: The Events OrphanKept name the VMs. Restore their Machines, or delete them in the cloud.
          runbook_url: docs/runbook.md#machineorphanskept
      - alert: MachineTaintsNotEnforced
        expr: |-
          sum by (namespace, state) (mcm_taint_eviction_nodes{job="machine-controller-manager"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Pods stay on nodes with a NoExecute taint ({{ $labels.state }}).
          description: Look for the Event TaintEvictionFailed. A node without a Machine needs --taint-eviction-nodes=all.
          runbook_url: docs/runbook.md#machinetaintsnotenforced
