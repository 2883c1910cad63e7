{{- with .Values.workers }}
{{- if .count }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $.Release.Name }}-{{ .job }}
  labels:
    {{- include "emberps.labels" $ | nindent 4 }}
spec:
  # A pod's JOB_COMPLETION_INDEX is its rank.
  completionMode: Indexed
  completions: {{ int .count }}
  parallelism: {{ int .count }}
  backoffLimitPerIndex: {{ int .restarts }}
  maxFailedIndexes: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: emberps-worker
        app.kubernetes.io/instance: {{ quote $.Release.Name }}
    spec:
      {{- include "emberps.pod" (dict "root" $ "group" .) | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: worker
          image: {{ .image | default $.Values.image | quote }}
          command: {{ toJson .command }}
          envFrom:
            - configMapRef: {name: {{ $.Release.Name }}-servers}
          env:
            - {name: EMBERPS_WORLD_SIZE, value: {{ int .count | quote }}}
            - {name: EMBERPS_JOB_ID, value: {{ quote .job }}}
            {{- include "emberps.credentials" $ | nindent 12 }}
            {{- range .env }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson .resources }}
          securityContext:
            {{- include "emberps.containerSecurity" $ | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- include "emberps.secretMounts" $ | nindent 12 }}
            {{- range .volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- include "emberps.secretVolumes" (dict "root" $ "withKey" $.Values.access.mutualTls) | nindent 8 }}
        {{- range .volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
{{- end }}
