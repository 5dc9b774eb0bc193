{{- if .Values.tls.certManager.enabled }}
{{- $name := include "probe.name" . }}
{{- $issuer := .Values.tls.certManager.issuer }}
{{- if not $issuer.name }}
{{- $issuer = dict "name" (printf "%s-ca" $name) "kind" "Issuer" }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-root
  labels: {{- include "probe.labels" (list . "tls") | nindent 4 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-ca
  labels: {{- include "probe.labels" (list . "tls") | nindent 4 }}
spec:
  isCA: true
  commonName: {{ $name }} authority
  secretName: {{ $name }}-ca
  duration: 87600h
  # With the same key, certificates from before a renewal stay trusted.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-root, kind: Issuer}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-ca
  labels: {{- include "probe.labels" (list . "tls") | nindent 4 }}
spec:
  ca: {secretName: {{ $name }}-ca}
{{- end }}
{{- range $holder, $roles := dict "server" "peer" "worker" "worker" "admin" "admin" "client" "trainer" "operator" "trainer operator" }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-{{ $holder }}
  labels: {{- include "probe.labels" (list $ "tls") | nindent 4 }}
spec:
  commonName: {{ $name }}-{{ $holder }}
  secretName: {{ include "probe.secret" (list $ $holder) | quote }}
  subject:
    organizationalUnits:
      {{- range splitList " " $roles }}
      - probe:{{ . }}
      {{- end }}
  privateKey: {algorithm: ECDSA, size: 256}
  {{- if eq $holder "server" }}
  usages: [digital signature, server auth, client auth]
  dnsNames:
    - {{ include "probe.serviceHost" $ }}
    - "*.{{ include "probe.domain" $ }}"
    - localhost
  ipAddresses: [127.0.0.1]
  {{- else }}
  usages: [digital signature, client auth]
  {{- end }}
  issuerRef: {{ toJson $issuer }}
{{- end }}
{{- end }}
