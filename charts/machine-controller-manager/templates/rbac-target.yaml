{{- $on := .Values.controllers }}
{{- $target := .Values.target }}
{{- $isHere := or $target.rbacOnly (and $target.enabled (not $target.kubeconfigSecret.name)) }}
{{- if and .Values.rbac.create $isHere (or $on.machine $on.machineDeployment $on.taintEviction) }}
{{- /* These objects are outside the release's namespace, so their name includes it. */}}
{{- $name := printf "%s:%s" .Values.name .Release.Namespace }}
{{- $subjects := $target.subjects | default (include "mcm.serviceAccountSubject" . | fromYamlArray) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "mcm.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs:
      - list
      - watch
      - patch
      {{- if or $on.machine $on.taintEviction }}
      - get
      {{- end }}
      {{- if $on.machine }}
      - delete
      {{- end }}
  {{- if or $on.machine $on.taintEviction }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  {{- else if and $on.machineSet $on.machineDeployment }}
  {{- /* A MachinePolicy reads pods for do-not-disrupt and for its canaries. */}}
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  {{- end }}
  {{- if $on.machine }}
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [get]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch, delete]
  {{- if and $on.machineSet $on.machineDeployment }}
  {{- /* A drain rule may select pods by the labels of their namespace. */}}
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  {{- if .Values.rbac.surge }}
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, patch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
  {{- end }}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "mcm.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  {{- toYaml $subjects | nindent 2 }}
{{- if $on.machine }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}:bootstrap-tokens
  namespace: kube-system
  labels:
    {{- include "mcm.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, get, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}:bootstrap-tokens
  namespace: kube-system
  labels:
    {{- include "mcm.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}:bootstrap-tokens
subjects:
  {{- toYaml $subjects | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}:node-leases
  namespace: kube-node-lease
  labels:
    {{- include "mcm.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}:node-leases
  namespace: kube-node-lease
  labels:
    {{- include "mcm.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}:node-leases
subjects:
  {{- toYaml $subjects | nindent 2 }}
{{- end }}
{{- end }}
