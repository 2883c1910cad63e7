apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels:
    {{- include "emberps.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # Clients wait for a server that recovers, and a name that vanished meanwhile would linger in DNS caches as missing.
  publishNotReadyAddresses: true
  selector:
    {{- include "emberps.labels" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7164, targetPort: grpc}
    - {name: http, port: 7165, targetPort: http}
    {{- if dig "own" "enabled" false (.Values.etcd | default dict) }}
    - {name: etcd, port: 2379, targetPort: etcd}
    {{- end }}
{{- $servers := list }}
{{- $followers := list }}
{{- range $shard := until (int .Values.servers.count) }}
{{- range splitList " " (include "emberps.memberSets" $) }}
{{- $servers = append $servers (printf "%s-%s-%d%s" $.Release.Name . $shard (include "emberps.suffix" $)) }}
{{- end }}
{{- $copies := list }}
{{- range until (int $.Values.followers.copies) }}
{{- $copies = append $copies (printf "%s-follower-%d-%d%s" $.Release.Name . $shard (include "emberps.suffix" $)) }}
{{- end }}
{{- $followers = append $followers (join "|" $copies) }}
{{- end }}
{{- range $name, $list := dict "servers" $servers "followers" (compact $followers) }}
{{- if $list }}
---
# For the envFrom of any client's pod.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  labels:
    {{- include "emberps.labels" $ | nindent 4 }}
data:
  EMBERPS_SERVERS: {{ join "," $list | quote }}
{{- end }}
{{- end }}
