{{- if and .Values.rbac.create (not .Values.target.rbacOnly) }}
{{- $on := .Values.controllers }}
{{- $pools := or $on.machineSet $on.machineDeployment $on.overshoot }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "mcm.metadata" . | nindent 2 }}
rules:
  - apiGroups: [machine.sapcloud.io]
    resources: [machines]
    verbs:
      - list
      - watch
      {{- if or $on.machine $on.machineSet $on.machineDeployment }}
      - get
      - patch
      - delete
      {{- end }}
      {{- if $on.machineSet }}
      - create
      {{- end }}
  {{- if $on.machine }}
  - apiGroups: [machine.sapcloud.io]
    resources: [machines/status]
    verbs: [patch]
  - apiGroups: [machine.sapcloud.io]
    resources: [machineclasses]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch, get, patch]
  {{- end }}
  {{- if $pools }}
  - apiGroups: [machine.sapcloud.io]
    resources: [machinesets, machinedeployments]
    verbs: [list, watch, get, patch]
  {{- else if $on.machine }}
  - apiGroups: [machine.sapcloud.io]
    resources: [machinesets]
    verbs: [list, watch]
  {{- end }}
  {{- if $on.machineSet }}
  - apiGroups: [machine.sapcloud.io]
    resources: [machinesets/status]
    verbs: [patch]
  {{- end }}
  {{- if $on.machineDeployment }}
  - apiGroups: [machine.sapcloud.io]
    resources: [machinesets]
    verbs: [create, delete]
  - apiGroups: [machine.sapcloud.io]
    resources: [machinedeployments/status]
    verbs: [patch]
  {{- end }}
  {{- if and $on.machineSet $on.machineDeployment }}
  - apiGroups: [machine.sapcloud.io]
    resources: [machinepolicies]
    verbs: [list, watch, get]
  - apiGroups: [machine.sapcloud.io]
    resources: [machinepolicies/status]
    verbs: [patch]
  {{- end }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if .Values.leaderElection }}
  {{- /* RBAC cannot limit a create by name. */}}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, update]
    resourceNames:
      {{- if $on.machine }}
      - machine-controller
      {{- end }}
      {{- if $pools }}
      - machine-controller-manager
      {{- end }}
      {{- if not (or $on.machine $pools) }}
      - machine-controller-taint-eviction
      {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "mcm.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ .Values.name }}
subjects:
  {{- include "mcm.serviceAccountSubject" . | nindent 2 }}
{{- end }}
