# Two pods under a budget, from the one container image that the guest image holds. Each takes a moment to end.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: default
spec:
  replicas: 2
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      nodeSelector:
        pool: qemu # from machine-deployment.yaml, because other nodes lack the image
      terminationGracePeriodSeconds: 120
      containers:
        - name: web
          image: localhost/busybox:1
          imagePullPolicy: Never
          command:
            - sh
            - -c
            - |
              trap 'sleep 2; printf "got SIGTERM" >/dev/termination-log; exit 0' TERM
              sleep 2147483647 & wait
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: web
  namespace: default
spec:
  minAvailable: 1
  selector:
    matchLabels:
      app: web
