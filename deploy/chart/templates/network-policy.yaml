{{- if .Values.networkPolicy.enabled }}
{{- range $component := list "server" "worker" "backup" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "probe.name" $ }}-{{ $component }}
  labels: {{- include "probe.labels" (list $ $component) | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "probe.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- if eq $component "server" }}
  ingress:
    - ports: [{port: {{ $.Values.port }}}]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: probe
              app.kubernetes.io/instance: {{ quote $.Release.Name }}
        {{- range $.Values.networkPolicy.clients }}
        - {{ toJson . }}
        {{- end }}
    {{- /* An empty `from` would admit everyone. */}}
    {{- with $.Values.networkPolicy.scrapers }}
    - ports: [{port: {{ $.Values.metrics.port }}}]
      from: {{ toJson . }}
    {{- end }}
  {{- end }}
  egress:
    - ports: [{port: {{ $.Values.port }}}]
      to:
        - podSelector:
            matchLabels: {{- include "probe.selector" (list $ "server") | nindent 14 }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- if and (eq $component "server") $.Values.server.webhookSecret }}
    - ports: [{port: {{ $.Values.server.webhookPort | default 443 }}}]
    {{- end }}
{{- end }}
{{- end }}
