{{- $name := include "probe.name" . -}}
{{- $health := list "probe" "health" (printf "--server=127.0.0.1:%d" (int .Values.port)) "--tls-path=/etc/probe/tls" (printf "--tls-server-name=%s" (include "probe.serviceHost" .)) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-server
  labels: {{- include "probe.labels" (list . "server") | nindent 4 }}
data:
  server.json: {{ toJson .Values.server.config | quote }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "probe.labels" (list . "server") | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-headless
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "probe.selector" (list . "server") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "probe.labels" (list . "server") | nindent 8 }}
      annotations:
        checksum/config: {{ toJson .Values.server.config | sha256sum | quote }}
        {{- if .Values.metrics.annotations }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ quote .Values.metrics.port }}
        {{- end }}
    spec:
      {{- include "probe.pod" (list . .Values.server) | nindent 6 }}
      # The rest is for syncing and closing the store.
      terminationGracePeriodSeconds: {{ add .Values.server.stopSeconds 40 }}
      containers:
        - name: server
          {{- include "probe.container" (list . "") | nindent 10 }}
          command: [probe-server]
          args:
            - --config=/etc/probe/config/server.json
            - --data=/data/store
            - --host=0.0.0.0
            - --port={{ .Values.port }}
            - --tls-path=/etc/probe/tls
            - --metrics-host=0.0.0.0
            - --metrics-port={{ .Values.metrics.port }}
            - --log-format=json
            - --stop-seconds={{ .Values.server.stopSeconds }}
            - --workers=0
            - --remote-workers
            {{- if gt (int .Values.replicas) 1 }}
            - --peers={{ include "probe.servers" . }}
            - --ordinal=$(POD_INDEX)
            {{- end }}
            {{- range $key, $value := pick .Values.storage "quota" "keepSize" "keepTensors" "keepRuns" }}
            {{- if $value }}
            - {{ printf "--%s=%s" (kebabcase $key) $value | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.server.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            {{- with .Values.server.webhookSecret }}
            - name: PROBE_WEBHOOK_URL
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: url}
            {{- end }}
          ports:
            - {name: grpc, containerPort: {{ .Values.port }}}
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          # Kubernetes' own gRPC probe shows no certificate.
          startupProbe:
            exec: {command: {{ toJson $health }}}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: {{ div .Values.server.startSeconds 2 }}
          readinessProbe:
            exec: {command: {{ toJson $health }}}
            periodSeconds: 10
            timeoutSeconds: 10
          # A restart would mend neither an expired certificate nor a heavy load.
          livenessProbe:
            tcpSocket: {port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.server.resources }}
          volumeMounts:
            {{- include "probe.mounts" . | nindent 12 }}
            - {name: config, mountPath: /etc/probe/config, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        {{- include "probe.volumes" (list . "server") | nindent 8 }}
        - name: config
          configMap: {name: {{ $name }}-server}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [{{ .Values.storage.accessMode }}]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.storage.size }}}
