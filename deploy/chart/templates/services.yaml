# For queries: any server answers for all.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "probe.name" . }}
  labels: {{- include "probe.labels" (list . "queries") | nindent 4 }}
spec:
  selector: {{- include "probe.selector" (list . "server") | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.port }}, targetPort: grpc}
---
# Gives each server a name of its own, for ranks, workers and the other servers.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "probe.name" . }}-headless
  labels: {{- include "probe.labels" (list . "server") | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "probe.selector" (list . "server") | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.port }}, targetPort: grpc}
    - {name: metrics, port: {{ .Values.metrics.port }}, targetPort: metrics}
{{- if .Values.metrics.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "probe.name" . }}
  labels:
    {{- include "probe.labels" (list . "server") | nindent 4 }}
    {{- with .Values.metrics.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "probe.selector" (list . "server") | nindent 6 }}
  endpoints:
    - port: metrics
{{- end }}
