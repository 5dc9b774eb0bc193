{{- if .Values.backup.enabled }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "probe.name" . }}-backup
  labels: {{- include "probe.labels" (list . "backup") | nindent 4 }}
spec:
  schedule: {{ quote .Values.backup.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        metadata:
          labels: {{- include "probe.labels" (list . "backup") | nindent 12 }}
        spec:
          {{- include "probe.pod" (list . dict) | nindent 10 }}
          restartPolicy: Never
          containers:
            - name: backup
              {{- include "probe.container" (list . "") | nindent 14 }}
              command: [bash, -euc]
              # An old backup goes only once a new one is whole and undamaged.
              args:
                - |
                  mkdir -p "/backups/$RELEASE" && cd "/backups/$RELEASE"
                  rm -rf partial
                  damaged=
                  for server in ${SERVERS//,/ }; do
                    probe backup "partial/${server%%.*}" --server "$server" --tls-path /etc/probe/tls ||
                      { [[ $? == 1 ]] && damaged=yes; } || exit 2
                  done
                  if [[ $damaged ]]; then
                    rm -rf damaged && mv -T partial damaged
                    exit 1
                  fi
                  mv -T partial "`date -u +%Y-%m-%dT%H%M%SZ`"
                  printf '%s\n' ????-??-??T??????Z | head -n "-$KEEP" | xargs -r rm -r
              env:
                - {name: RELEASE, value: {{ include "probe.name" . | quote }}}
                - {name: SERVERS, value: {{ include "probe.servers" . | quote }}}
                - {name: KEEP, value: {{ quote .Values.backup.keep }}}
              resources: {{ toJson .Values.backup.resources }}
              volumeMounts:
                {{- include "probe.mounts" . | nindent 16 }}
                - {name: backups, mountPath: /backups}
          volumes:
            {{- include "probe.volumes" (list . "admin") | nindent 12 }}
            - name: backups
              persistentVolumeClaim: {claimName: {{ quote .Values.backup.claim }}}
{{- end }}
