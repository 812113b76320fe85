# Rollouts and replacements for age wait while a tenth of production's Machines are disrupted, counted over all of its
# pools. See docs/policies.md.
#
#   kubectl label machinedeployment pool tier=production    puts a pool under this policy
#   kubectl get machinepolicy budget                        shows how much of the budget is left
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachinePolicy
metadata:
  name: budget
  namespace: default
spec:
  # Matches a MachineDeployment's own labels, not those of its template.
  selector:
    matchLabels:
      tier: production
  # A number, or a percentage of the pools' replicas that is rounded up. Machines count while they are being deleted,
  # being updated in place, Unknown or Failed.
  maxDisrupted: 10%
