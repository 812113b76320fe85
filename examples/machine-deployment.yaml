# A pool of Machines that is kept at its size, repaired, and rolled when its template changes. It is to Machines what a
# Deployment is to pods, with a MachineSet for each revision. Needs machine-class.yaml.
#
#   kubectl scale machinedeployment pool --replicas 4
#   kubectl edit machinedeployment pool    change the class to `large` to start a rolling update
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineDeployment
metadata:
  name: pool
  namespace: default
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    # Numbers or percentages. These add a new Machine first, and only then remove an old one.
    rollingUpdate:
      maxSurge: 1 # Machines beyond `replicas`, terminating ones included
      maxUnavailable: 0 # how many of `replicas` may be out of service
  # A new Machine must be Running for this long before an old one goes. Give real Nodes minutes.
  minReadySeconds: 2
  # Must match the template's labels.
  selector:
    matchLabels:
      name: pool
  template:
    metadata:
      labels:
        name: pool
    # The spec of each Machine: see machine.yaml. A new class replaces the Machines; new timeouts or a new node template
    # reach the existing ones.
    spec:
      class:
        kind: MachineClass
        name: small
