# Storage pods leave after their users, the batch team's jobs may finish, and a single replica moves with no downtime.
# Surge needs the chart's value rbac.surge=true.
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachinePolicy
metadata:
  name: drain
spec:
  selector: {}
  drain:
    surge: true
    rules:
      - pods: {matchLabels: {app: storage}}
        order: 100
      - pods:
          matchExpressions: [{key: batch.kubernetes.io/job-name, operator: Exists}]
        namespaces: {matchLabels: {team: batch}}
        behavior: WaitCompleted
