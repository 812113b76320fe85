# Replaces each Machine before it is 30 days old. See docs/policies.md.
#
# Machines that are older already are due as soon as you apply this, so look first:
#
#   kubectl machine plan -f examples/policies/max-age.yaml
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachinePolicy
metadata:
  name: max-age
  namespace: default
spec:
  selector: {} # every MachineDeployment of the namespace
  # The largest unit is the hour. Each Machine falls due in the last tenth of this, here between day 27 and day 30, and
  # then waits for the windows and budgets of its pool's policies.
  maxAge: 720h
