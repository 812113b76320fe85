# A Machine for the example provider. Run that with --target-kubeconfig=none, because a file joins no cluster.
# Apply this in a namespace that no other controller serves.
apiVersion: v1
kind: Secret
metadata:
  name: example
stringData:
  userData: |
    I am <<MACHINE_NAME>>.
---
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata:
  name: example
providerSpec:
  size: small
secretRef:
  name: example
---
apiVersion: machine.sapcloud.io/v1alpha1
kind: Machine
metadata:
  name: example
spec:
  class:
    kind: MachineClass
    name: example
