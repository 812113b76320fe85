{{- if not .Values.target.rbacOnly }}
apiVersion: v1
kind: Service
metadata:
  {{- include "mcm.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  {{- /* The metrics of a pod that is not ready say why. */}}
  publishNotReadyAddresses: true
  selector:
    {{- include "mcm.selectorLabels" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.metrics.port }}
      targetPort: metrics
{{- end }}
