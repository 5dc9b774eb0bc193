{{- $name := include "probe.name" . -}}
{{- with .Values.workers.autoscaling }}
{{- if eq .kind "hpa" }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}-workers
  labels: {{- include "probe.labels" (list $ "worker") | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-workers}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    # The servers' backlogs are summed.
    - type: External
      external:
        metric:
          name: probe_backlog_calls
          selector:
            matchLabels: {service: {{ $name }}-headless}
        target: {type: AverageValue, averageValue: {{ int .backlogPerPod | quote }}}
{{- else if eq .kind "keda" }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $name }}-workers
  labels: {{- include "probe.labels" (list $ "worker") | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ $name }}-workers}
  minReplicaCount: {{ .minReplicas }}
  maxReplicaCount: {{ .maxReplicas }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ quote .prometheusAddress }}
        query: sum(max by (pod) (probe_backlog_calls{namespace="{{ $.Release.Namespace }}",pod=~"{{ $name }}-[0-9]+"}))
        threshold: {{ int .backlogPerPod | quote }}
{{- end }}
{{- end }}
