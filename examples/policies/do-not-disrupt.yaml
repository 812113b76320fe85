# A Job whose Node is left alone by rollouts and replacements for age until the Job has finished. See docs/policies.md.
#
# The annotation counts only in pools that a policy selects. If the Nodes join another cluster than the one that holds
# the Machines, create the Job there.
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachinePolicy
metadata:
  name: do-not-disrupt
  namespace: default
spec:
  selector: {} # every MachineDeployment of the namespace
  # A Machine that has been held for this long is replaced all the same. Leave it out to wait for ever.
  doNotDisruptTimeout: 24h
---
apiVersion: batch/v1
kind: Job
metadata:
  name: report
  namespace: default
spec:
  template:
    metadata:
      # On the pod's template. On the Job itself it has no effect.
      annotations:
        machine.sapcloud.io/do-not-disrupt: "true"
    spec:
      restartPolicy: Never
      containers:
        - name: report
          image: busybox:1.37
          command: [sleep, "3600"]
