# Lets a kubelet trade its bootstrap token for a certificate, and renew that. For the target cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: machines-request-certificates
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-bootstrapper" }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers" }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: machines-get-certificates
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:certificates.k8s.io:certificatesigningrequests:nodeclient
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers" }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: machines-renew-certificates
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:certificates.k8s.io:certificatesigningrequests:selfnodeclient
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes" }
