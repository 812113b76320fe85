# A pool whose Nodes get the label that workload.yaml selects. ../machine-deployment.yaml explains the other fields.
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineDeployment
metadata:
  name: pool
  namespace: default
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  minReadySeconds: 2
  selector:
    matchLabels:
      name: pool
  template:
    metadata:
      labels:
        name: pool
    spec:
      class:
        kind: MachineClass
        name: small
      nodeTemplate:
        metadata:
          labels:
            pool: qemu
