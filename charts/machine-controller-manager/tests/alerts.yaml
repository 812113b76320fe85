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
              runbook_url: docs/runbook.md#machinecontrollerhasnoleader
