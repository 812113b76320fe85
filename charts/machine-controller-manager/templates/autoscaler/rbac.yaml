{{- $it := include "mcm.autoscaler" . | fromYaml }}
{{- if $it.enabled }}
{{- $account := list (dict "kind" "ServiceAccount" "name" $it.name "namespace" .Release.Namespace) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "mcm.autoscaler.metadata" . | nindent 2 }}
{{- if and .Values.rbac.create (not .Values.target.rbacOnly) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "mcm.autoscaler.metadata" . | nindent 2 }}
rules:
  - apiGroups: [machine.sapcloud.io]
    resources: [machinedeployments]
    verbs: [list, watch, patch]
  - apiGroups: [machine.sapcloud.io]
    resources: [machines, machinesets]
    verbs: [list, watch, get]
  - apiGroups: [machine.sapcloud.io]
    resources: [machineclasses, machinepolicies]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "mcm.autoscaler.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $it.name }}}
subjects:
  {{- toYaml $account | nindent 2 }}
{{- end }}

{{- if and .Values.rbac.create (or .Values.target.rbacOnly (not $it.targetSecret)) }}
{{- $name := printf "%s:%s" $it.name .Release.Namespace }}
{{- $labels := include "mcm.autoscaler.labels" . }}
{{- $subjects := $it.subjects | default $account }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, get]
  {{- if $it.runsStandard }}
  {{- /* The standard autoscaler taints and drains Nodes, and reads all that the scheduler does. */}}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [namespaces, persistentvolumeclaims, persistentvolumes, replicationcontrollers, services]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceslices]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $name }}}
subjects:
  {{- toYaml $subjects | nindent 2 }}
{{- if $it.runsStandard }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $it.name }}:status
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  {{- /* RBAC cannot limit a create by name. */}}
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [get, update, delete]
  {{- if regexMatch `--expander=\S*priority` (join " " $it.standard.extraArgs) }}
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  {{- end }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cluster-autoscaler]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $it.name }}:status
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "{{ $it.name }}:status"}
subjects:
  {{- toYaml $subjects | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
