{{/* Short enough for the longest suffix, and for the labels that controllers derive from it. */}}
{{- define "probe.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}
{{- end }}

{{/* (list $ COMPONENT) */}}
{{- define "probe.selector" -}}
app.kubernetes.io/name: probe
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* (list $ COMPONENT) */}}
{{- define "probe.labels" -}}
{{ include "probe.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "probe.serviceHost" -}}
{{ include "probe.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* What follows a server's own name. */}}
{{- define "probe.domain" -}}
{{ include "probe.name" . }}-headless.{{ .Release.Namespace }}.svc
{{- end }}

{{/* HOST:PORT of every server, joined by commas. */}}
{{- define "probe.servers" -}}
{{- range $i := until (int .Values.replicas) -}}
{{ if $i }},{{ end }}{{ include "probe.name" $ }}-{{ $i }}.{{ include "probe.domain" $ }}:{{ $.Values.port }}
{{- end -}}
{{- end }}

{{/* (list $ HOLDER) */}}
{{- define "probe.secret" -}}
{{ get (first .).Values.tls.secrets (last .) | default (printf "%s-%s-tls" (include "probe.name" (first .)) (last .)) }}
{{- end }}

{{/* (list $ HOLDER). The Secret is mounted whole, so that a renewal reaches the pod. */}}
{{- define "probe.volumes" -}}
- name: tls
  secret: {secretName: {{ include "probe.secret" . | quote }}, defaultMode: 0440}
- name: tmp
  emptyDir: {}
{{- end }}

{{- define "probe.mounts" -}}
- {name: tls, mountPath: /etc/probe/tls, readOnly: true}
- {name: tmp, mountPath: /tmp}
{{- end }}

{{/* (list $ PLACEMENT) */}}
{{- define "probe.pod" -}}
automountServiceAccountToken: false
# A Service called probe-server would otherwise set variables that look like probe's own.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick (last .) "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* (list $ TAG) */}}
{{- define "probe.container" -}}
{{- $image := (first .).Values.image -}}
image: {{ printf "%s:%s" $image.repository (coalesce (last .) $image.tag (first .).Chart.AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
