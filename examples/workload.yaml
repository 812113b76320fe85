# A workload with a common mistake: a PodDisruptionBudget that never allows an eviction. Deleting the Machine under its
# pod is blocked until the drain timeout, and the Machine's status names the pod and the budget.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: default
spec:
  replicas: 1
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      containers:
        - name: web
          image: nginx # the sandbox's kubelets report a pod as running, and pull nothing
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: web
  namespace: default
spec:
  # The mistake. The drain goes on as soon as this is 1:
  #   kubectl patch pdb web --patch '{"spec":{"maxUnavailable":1}}'
  maxUnavailable: 0
  selector:
    matchLabels:
      app: web
