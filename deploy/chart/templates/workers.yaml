{{- $workers := .Values.workers -}}
{{- $resources := deepCopy $workers.resources -}}
{{- if $workers.gpu.count -}}
{{- $resources = merge $resources (dict "limits" (dict $workers.gpu.resource $workers.gpu.count)) -}}
{{- else if hasPrefix "cuda" $workers.benchDevice -}}
{{- fail "workers.benchDevice is a GPU, and workers.gpu.count is 0" -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "probe.name" . }}-workers
  labels: {{- include "probe.labels" (list . "worker") | nindent 4 }}
spec:
  {{- if eq $workers.autoscaling.kind "none" }}
  replicas: {{ $workers.replicas }}
  {{- end }}
  # A new pod may be waiting for the old one's GPU. Calls stay queued meanwhile.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 25%}
  selector:
    matchLabels: {{- include "probe.selector" (list . "worker") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "probe.labels" (list . "worker") | nindent 8 }}
    spec:
      {{- include "probe.pod" (list . $workers) | nindent 6 }}
      containers:
        # It has no probes: nothing connects to it, it replaces a worker that hangs, and it exits once
        # none has been able to start for --give-up-seconds.
        - name: workers
          {{- include "probe.container" (list . $workers.imageTag) | nindent 10 }}
          command: [probe-server]
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - --work-for={{ include "probe.servers" . }}
            - --tls-path=/etc/probe/tls
            - --log-format=json
            - --workers={{ $workers.processes }}
            - {{ printf "--bench-device=%s" $workers.benchDevice | quote }}
            - --call-seconds={{ int $workers.callSeconds }}
            {{- range $workers.extraArgs }}
            - {{ quote . }}
            {{- end }}
          resources: {{ toJson $resources }}
          volumeMounts:
            {{- include "probe.mounts" . | nindent 12 }}
            {{- range $workers.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- include "probe.volumes" (list . "worker") | nindent 8 }}
        {{- range $workers.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
