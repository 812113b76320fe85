# One VM, and the Node that it becomes. Needs machine-class.yaml.
#
#   kubectl get machines --watch    shows the phase, and what the Machine is waiting for
#   kubectl delete machine solo     drains the Node, deletes the VM, then deletes the Node
#
# Nothing replaces a lone Machine that has Failed: for that, see machine-deployment.yaml.
apiVersion: machine.sapcloud.io/v1alpha1
kind: Machine
metadata:
  name: solo
  namespace: default
spec:
  class:
    kind: MachineClass
    name: small

  # The rest is optional. These three override the controller's flags, and are set to their defaults.
  creationTimeout: 20m # Failed, unless it is Running by then
  healthTimeout: 10m # Failed, after being Unknown for this long
  drainTimeout: 2h # a deletion honours PodDisruptionBudgets for this long

  # Labels, annotations and taints to keep on the Node. What you remove here is removed there.
  nodeTemplate:
    metadata:
      labels:
        example.com/role: worker
