# Tries each new template on one Machine of a pool first. If that Machine or its pods fail, the pool goes back to the
# last good template. `make demo` shows this. See docs/policies.md.
#
#   kubectl machine rollout promote pool    goes on without waiting for the end of the soak
#   kubectl machine rollout retry pool      tries a template again after its canary has failed
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachinePolicy
metadata:
  name: canary
  namespace: default
spec:
  selector: {} # every MachineDeployment of the namespace
  canary:
    machines: 1 # in each pool
    soak: 10m # how long it is watched once the Machine that it replaces is gone
