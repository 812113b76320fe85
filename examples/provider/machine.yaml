# A Machine for the example provider. Run that with --target-kubeconfig=none, because a file joins no cluster.
apiVersion: v1
kind: Secret
metadata:
  name: example
  namespace: default
stringData:
  userData: |
    I am <<MACHINE_NAME>>.
---
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata:
  name: example
  namespace: default
providerSpec:
  size: small
secretRef:
  name: example
---
apiVersion: machine.sapcloud.io/v1alpha1
kind: Machine
metadata:
  name: example
  namespace: default
spec:
  class:
    kind: MachineClass
    name: example
