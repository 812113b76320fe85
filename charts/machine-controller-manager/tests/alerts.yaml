# For `promtool test rules`. Each alert is silent just before its time, and then fires for the first case alone.
rule_files: [../files/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: mcm_leader{job="machine-controller-manager", namespace="mcm", pod="a"}
        values: 0x60
      - series: mcm_leader{job="machine-controller-manager", namespace="healthy", pod="a"}
        values: 0x60
      - series: mcm_leader{job="machine-controller-manager", namespace="healthy", pod="b"}
        values: 1x60
    alert_rule_test:
      - {alertname: MachineControllerHasNoLeader, eval_time: 4m}
      - alertname: MachineControllerHasNoLeader
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: mcm}
            exp_annotations:
              summary: No process runs the controllers, so no Machine is created, repaired or deleted.
              description: Check the controller's pod and its log, and who holds its Leases.
              runbook_url: docs/runbook.md#machinecontrollerhasnoleader
  - interval: 1m
    input_series:
      - series: mcm_machine_controller_frozen{job="machine-controller-manager", namespace="mcm"}
        values: 1x60
      - series: mcm_machine_controller_frozen{job="machine-controller-manager", namespace="healthy"}
        values: 0x60
    alert_rule_test:
      - {alertname: MachineControllerCannotSeeCluster, eval_time: 4m}
      - alertname: MachineControllerCannotSeeCluster
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: mcm}
            exp_annotations:
              summary: An API server is out of the controller's sight, so repairs and drains wait.
              description: Check the API server, the network and the controller's credentials. No restart is needed.
              runbook_url: docs/runbook.md#machinecontrollercannotseecluster
  - interval: 1m
    input_series:
      - series: mcm_reconcile_errors_total{job="machine-controller-manager", namespace="mcm", controller="machine"}
        values: 0+1x60
      - series: mcm_reconcile_errors_total{job="machine-controller-manager", namespace="mcm", controller="pool"}
        values: 0 3x60
    alert_rule_test:
      - {alertname: MachineControllerKeepsFailing, eval_time: 29m}
      - alertname: MachineControllerKeepsFailing
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: mcm, controller: machine}
            exp_annotations:
              summary: The machine controller keeps retrying work that fails.
              description: The log names the error. Check the controller's role, the admission policies, the quotas and the provider.
              runbook_url: docs/runbook.md#machinecontrollerkeepsfailing
  - interval: 1m
    input_series:
      - series: mcm_cloud_api_driver_requests_failed_total{job="machine-controller-manager", namespace="mcm", operation="CreateMachine", error_code="NotFound"}
        values: 0+1x60
      - series: mcm_cloud_api_driver_requests_failed_total{job="machine-controller-manager", namespace="mcm", operation="GetMachineStatus", error_code="Unavailable"}
        values: 0+1x5 5x55
    alert_rule_test:
      - {alertname: MachineProviderKeepsFailing, eval_time: 29m}
      - alertname: MachineProviderKeepsFailing
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: mcm, operation: CreateMachine, error_code: NotFound}
            exp_annotations:
              summary: The provider keeps answering CreateMachine with NotFound.
              description: Run `kubectl machine status` for the Machines, the cloud's own words and the remedy.
              runbook_url: docs/runbook.md#machineproviderkeepsfailing
  - interval: 1m
    input_series:
      - series: mcm_drain_blockers{job="machine-controller-manager", namespace="mcm", reason="SeveralBudgets", waiting_helps="false"}
        values: 1x60
      - series: mcm_drain_blockers{job="machine-controller-manager", namespace="mcm", reason="BudgetUsedUp", waiting_helps="true"}
        values: 1x60
    alert_rule_test:
      - {alertname: MachineDrainBlocked, eval_time: 9m}
      - alertname: MachineDrainBlocked
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: mcm, reason: SeveralBudgets}
            exp_annotations:
              summary: A drain is held by SeveralBudgets, which waiting will not cure.
              description: Correct the budget, the policy or the permission. `kubectl machine status` names it.
              runbook_url: docs/runbook.md#machinedrainblocked
  - interval: 1m
    input_series:
      - series: mcm_machine_current_status_phase{job="machine-controller-manager", namespace="mcm", name="a"}
        values: -4x200
      - series: mcm_machine_current_status_phase{job="machine-controller-manager", namespace="mcm", name="b"}
        values: 1x60 -4x140
      - series: mcm_machine_current_status_phase{job="machine-controller-manager", namespace="mcm", name="c"}
        values: -3x200
    alert_rule_test:
      - {alertname: MachineStuckTerminating, eval_time: 179m}
      - alertname: MachineStuckTerminating
        eval_time: 182m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: mcm, name: a}
            exp_annotations:
              summary: Machine a has been Terminating for longer than the default drain timeout.
              description: Mend what `kubectl machine explain a` says it waits for. Do not remove its finalizer.
              runbook_url: docs/runbook.md#machinestuckterminating
  - interval: 1m
    input_series:
      - series: mcm_machine_deployment_info_spec_replicas{job="machine-controller-manager", namespace="mcm", name="a"}
        values: 3x60
      - series: mcm_machine_deployment_status_available_replicas{job="machine-controller-manager", namespace="mcm", name="a"}
        values: 2x60
      - series: mcm_machine_deployment_info_spec_replicas{job="machine-controller-manager", namespace="mcm", name="b"}
        values: 3x60
      - series: mcm_machine_deployment_status_available_replicas{job="machine-controller-manager", namespace="mcm", name="b"}
        values: 3x60
    alert_rule_test:
      - {alertname: MachinePoolShort, eval_time: 44m}
      - alertname: MachinePoolShort
        eval_time: 47m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: mcm, name: a}
            exp_annotations:
              summary: Pool a has fewer available Machines than it asks for.
              description: Run `kubectl machine explain mcd/a` for the cause and the remedy.
              runbook_url: docs/runbook.md#machinepoolshort
  - interval: 1m
    input_series:
      - series: mcm_machine_deployment_status_condition{job="machine-controller-manager", namespace="mcm", name="a", condition="Progressing"}
        values: 0x60
      - series: mcm_machine_deployment_status_condition{job="machine-controller-manager", namespace="mcm", name="paused", condition="Progressing"}
        values: 2x60
      - series: mcm_machine_deployment_status_condition{job="machine-controller-manager", namespace="mcm", name="b", condition="Frozen"}
        values: 0x60
    alert_rule_test:
      - {alertname: MachineRolloutStalled, eval_time: 14m}
      - alertname: MachineRolloutStalled
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: mcm, name: a}
            exp_annotations:
              summary: The rollout of pool a makes no progress.
              description: Mend the cause that `kubectl machine explain mcd/a` gives, or undo the rollout.
              runbook_url: docs/runbook.md#machinerolloutstalled
  - interval: 1m
    input_series:
      - series: mcm_holds{job="machine-controller-manager", namespace="mcm", kind="outage"}
        values: 3x60
      - series: mcm_holds{job="machine-controller-manager", namespace="healthy", kind="outage"}
        values: 0x60
      - series: mcm_holds{job="machine-controller-manager", namespace="healthy", kind="overshoot"}
        values: 1x60
    alert_rule_test:
      - {alertname: MachineRepairsHeld, eval_time: 4m}
      - alertname: MachineRepairsHeld
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: mcm}
            exp_annotations:
              summary: Most Machines of a pool are unhealthy, so their replacement is held.
              description: Look for a shared cause, such as the network, the zone or a DaemonSet.
              runbook_url: docs/runbook.md#machinerepairsheld
  - interval: 1m
    input_series:
      - series: mcm_holds{job="machine-controller-manager", namespace="mcm", kind="overshoot"}
        values: 1x60
      - series: mcm_holds{job="machine-controller-manager", namespace="healthy", kind="overshoot"}
        values: 0x60
      - series: mcm_holds{job="machine-controller-manager", namespace="healthy", kind="outage"}
        values: 3x60
    alert_rule_test:
      - {alertname: MachineSetFrozen, eval_time: 14m}
      - alertname: MachineSetFrozen
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: mcm}
            exp_annotations:
              summary: A MachineSet has too many Machines, and creates no more.
              description: Look for something else that creates its Machines, or for drains that do not end.
              runbook_url: docs/runbook.md#machinesetfrozen
  - interval: 1m
    input_series:
      - series: mcm_holds{job="machine-controller-manager", namespace="mcm", kind="many_orphans"}
        values: 5x60
      - series: mcm_holds{job="machine-controller-manager", namespace="mcm", kind="serving_orphan"}
        values: 0x60
      - series: mcm_holds{job="machine-controller-manager", namespace="mcm", kind="outage"}
        values: 3x60
    alert_rule_test:
      - {alertname: MachineOrphansKept, eval_time: 14m}
      - alertname: MachineOrphansKept
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: mcm, kind: many_orphans}
            exp_annotations:
              summary: VMs that no Machine owns are kept (many_orphans).
              description: The Events OrphanKept name the VMs. Restore their Machines, or delete them in the cloud.
              runbook_url: docs/runbook.md#machineorphanskept
  - interval: 1m
    input_series:
      - series: mcm_taint_eviction_nodes{job="machine-controller-manager", namespace="mcm", state="failing"}
        values: 1x60
      - series: mcm_taint_eviction_nodes{job="machine-controller-manager", namespace="mcm", state="uncovered"}
        values: 0x60
    alert_rule_test:
      - {alertname: MachineTaintsNotEnforced, eval_time: 9m}
      - alertname: MachineTaintsNotEnforced
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: mcm, state: failing}
            exp_annotations:
              summary: Pods stay on nodes with a NoExecute taint (failing).
              description: Look for the Event TaintEvictionFailed. A node without a Machine needs --taint-eviction-nodes=all.
              runbook_url: docs/runbook.md#machinetaintsnotenforced
  # Nothing is scraped at all.
  - interval: 1m
    alert_rule_test:
      - alertname: MachineControllerHasNoLeader
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: machine-controller-manager}
            exp_annotations:
              summary: No process runs the controllers, so no Machine is created, repaired or deleted.
              description: Check the controller's pod and its log, and who holds its Leases.
              runbook_url: docs/runbook.md#machinecontrollerhasnoleader
  - interval: 1m
    input_series:
      - series: mcm_machine_problem{job="machine-controller-manager", namespace="mcm", pool="a", name="a-1", reason="NoCapacity", remedy="Raise it."}
        values: 1x8
      - series: mcm_machine_problem{job="machine-controller-manager", namespace="mcm", pool="a", name="a-2", reason="NoCapacity", remedy="Raise it."}
        values: _x5 1x55
      - series: mcm_machine_problem{job="machine-controller-manager", namespace="mcm", name="solo", reason="VmShared", remedy="Delete it."}
        values: 1x60
      - series: mcm_machine_problem{job="machine-controller-manager", namespace="mcm", pool="b", name="b-1", reason="NoCapacity", remedy="Raise it."}
        values: 1x5 stale
    alert_rule_test:
      - {alertname: MachineHasProblem, eval_time: 14m}
      - alertname: MachineHasProblem
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: mcm, pool: a, reason: NoCapacity, remedy: Raise it.}
            exp_annotations:
              summary: Machines of pool a are held by NoCapacity.
              description: Raise it.
              runbook_url: docs/runbook.md#machinehasproblem
          - exp_labels: {severity: warning, namespace: mcm, name: solo, reason: VmShared, remedy: Delete it.}
            exp_annotations:
              summary: Machine solo is held by VmShared.
              description: Delete it.
              runbook_url: docs/runbook.md#machinehasproblem
  - interval: 1m
    input_series:
      - series: mcm_machine_removals_total{job="machine-controller-manager", namespace="mcm", pool="a", cause="NeverJoined"}
        values: 0 1x90
      - series: mcm_machine_removals_total{job="machine-controller-manager", namespace="mcm", pool="b", cause="Repair"}
        values: 0 1x90
    alert_rule_test:
      - {alertname: MachinesFailToJoin, eval_time: 5m}
      - alertname: MachinesFailToJoin
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: mcm, pool: a}
            exp_annotations:
              summary: Machines of pool a were given up because they never joined the cluster.
              description: Read a new VM's boot log, and check its way to the API server. If no VM was made, check the class.
              runbook_url: docs/runbook.md#machinesfailtojoin
      - {alertname: MachinesFailToJoin, eval_time: 62m}
  - interval: 1m
    input_series:
      - series: mcm_drain_budget_remaining_seconds{job="machine-controller-manager", namespace="mcm", pool="a", name="a-1"}
        values: 2400-60x40
      - series: mcm_drain_budget_remaining_seconds{job="machine-controller-manager", namespace="mcm", pool="a", name="a-2"}
        values: 7200-60x40
    alert_rule_test:
      - {alertname: MachineDrainNearsDeadline, eval_time: 12m}
      - alertname: MachineDrainNearsDeadline
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: mcm, pool: a, name: a-1}
            exp_annotations:
              summary: A budget still holds the drain of Machine a-1, and will soon be overridden.
              description: >-
                Its pods are deleted in 25m 0s. Make the workload healthy, or raise the Machine's drainTimeout.
                `kubectl machine explain a-1` names the budget.
              runbook_url: docs/runbook.md#machinedrainnearsdeadline
  - interval: 1m
    input_series:
      - series: mcm_drain_override_age_seconds{job="machine-controller-manager", namespace="mcm", pool="a", name="a-1"}
        values: _x5 0+60x90
    alert_rule_test:
      - {alertname: MachineBudgetOverridden, eval_time: 4m}
      - alertname: MachineBudgetOverridden
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: mcm, pool: a, name: a-1}
            exp_annotations:
              summary: The drain of Machine a-1 deleted pods in spite of a budget.
              description: Check that the workload has recovered. The Event BudgetsOverridden names the pods.
              runbook_url: docs/runbook.md#machinebudgetoverridden
      - {alertname: MachineBudgetOverridden, eval_time: 66m}
  # A change of the reason does not start the wait again, and a long rollout that advances is no fault.
  - interval: 1m
    input_series:
      - series: mcm_pool_ready{job="machine-controller-manager", namespace="mcm", kind="MachineDeployment", pool="a", reason="RollingOut"}
        values: 0x30 stale
      - series: mcm_pool_ready{job="machine-controller-manager", namespace="mcm", kind="MachineDeployment", pool="a", reason="ClassMissing"}
        values: _x31 0x60
      - series: mcm_pool_ready{job="machine-controller-manager", namespace="mcm", kind="MachineDeployment", pool="b", reason="RollingOut"}
        values: 0x90
      - series: mcm_machine_removals_total{job="machine-controller-manager", namespace="mcm", kind="MachineDeployment", pool="b", cause="Rollout"}
        values: 0+1x90
      - series: mcm_pool_ready{job="machine-controller-manager", namespace="mcm", kind="MachineDeployment", pool="c", reason="MachinesAvailable"}
        values: 1x90
    alert_rule_test:
      - {alertname: MachinePoolNotReady, eval_time: 59m}
      - alertname: MachinePoolNotReady
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: mcm, kind: MachineDeployment, pool: a}
            exp_annotations:
              summary: Pool a is not Ready (ClassMissing), and no rollout advances.
              description: Run `kubectl machine explain MachineDeployment/a` for the cause and the remedy.
              runbook_url: docs/runbook.md#machinepoolnotready
  # A pool that follows its policy is no fault, and a failed canary fires only its own alert.
  - interval: 1m
    input_series:
      - series: mcm_pool_ready{job="machine-controller-manager", namespace="mcm", kind="MachineDeployment", pool="a", reason="CanaryFailed"}
        values: 0x90
      - series: mcm_machine_deployment_status_condition{job="machine-controller-manager", namespace="mcm", name="a", condition="Progressing"}
        values: 0x90
      - series: mcm_pool_ready{job="machine-controller-manager", namespace="mcm", kind="MachineDeployment", pool="waiting", reason="WaitingForPolicy"}
        values: 0x90
      - series: mcm_pool_ready{job="machine-controller-manager", namespace="mcm", kind="MachineDeployment", pool="soaking", reason="CanarySoaking"}
        values: 0x90
      - series: mcm_pool_ready{job="machine-controller-manager", namespace="mcm", kind="MachineDeployment", pool="aged", reason="RemovingMachines"}
        values: 0x90
      - series: mcm_machine_removals_total{job="machine-controller-manager", namespace="mcm", kind="MachineDeployment", pool="aged", cause="Age"}
        values: 0+1x90
      - series: mcm_machine_deployment_status_condition{job="machine-controller-manager", namespace="mcm", name="stalled", condition="Progressing"}
        values: 0x90
    alert_rule_test:
      - {alertname: MachineCanaryFailed, eval_time: 0m}
      - alertname: MachineCanaryFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: mcm, pool: a}
            exp_annotations:
              summary: The canary of pool a failed, so its new template is not rolled out.
              description: "`kubectl machine explain mcd/a` gives the evidence. Correct the template, or retry the rollout."
              runbook_url: docs/runbook.md#machinecanaryfailed
      - {alertname: MachinePoolNotReady, eval_time: 80m}
      - alertname: MachineRolloutStalled
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: mcm, name: stalled}
            exp_annotations:
              summary: The rollout of pool stalled makes no progress.
              description: Mend the cause that `kubectl machine explain mcd/stalled` gives, or undo the rollout.
              runbook_url: docs/runbook.md#machinerolloutstalled
  # With a maxAge of 30 days, one pool's oldest Machine is 38 days old and another's 37. The third pool has no maxAge.
  - interval: 1m
    input_series:
      - series: mcm_pool_oldest_machine_age_seconds{job="machine-controller-manager", namespace="mcm", pool="a"}
        values: 3283200+60x90
      - series: mcm_pool_max_age_seconds{job="machine-controller-manager", namespace="mcm", pool="a"}
        values: 2592000x90
      - series: mcm_pool_oldest_machine_age_seconds{job="machine-controller-manager", namespace="mcm", pool="weekly"}
        values: 3196800+60x90
      - series: mcm_pool_max_age_seconds{job="machine-controller-manager", namespace="mcm", pool="weekly"}
        values: 2592000x90
      - series: mcm_pool_oldest_machine_age_seconds{job="machine-controller-manager", namespace="mcm", pool="ageless"}
        values: 31536000+60x90
    alert_rule_test:
      - {alertname: MachinePastMaxAge, eval_time: 60m}
      - alertname: MachinePastMaxAge
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: mcm, pool: a}
            exp_annotations:
              summary: A Machine of pool a is 8d 1h 2m 0s past its maxAge.
              description: Run `kubectl machine plan a` to see what its replacement waits for.
              runbook_url: docs/runbook.md#machinepastmaxage
  - interval: 1m
    input_series:
      - series: mcm_policy_valid{job="machine-controller-manager", namespace="mcm", name="a"}
        values: 0x60
      - series: mcm_policy_valid{job="machine-controller-manager", namespace="mcm", name="b"}
        values: 1x60
    alert_rule_test:
      - {alertname: MachinePolicyInvalid, eval_time: 4m}
      - alertname: MachinePolicyInvalid
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: mcm, name: a}
            exp_annotations:
              summary: MachinePolicy a is invalid, so its pools are neither rolled out nor replaced for age.
              description: Correct the field that `kubectl machine status` names, or delete the policy.
              runbook_url: docs/runbook.md#machinepolicyinvalid
