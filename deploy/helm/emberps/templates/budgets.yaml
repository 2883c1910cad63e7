{{- if .Values.servers.standbys }}
{{- range until (int .Values.servers.count) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $.Release.Name }}-shard-{{ . }}
  labels:
    {{- include "emberps.labels" $ | nindent 4 }}
spec:
  # All but one. maxUnavailable would count from the replicas of whole StatefulSets, and so allow no eviction.
  minAvailable: {{ int $.Values.servers.standbys }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "emberps.memberLabels" $ | nindent 6 }}
      apps.kubernetes.io/pod-index: {{ quote . }}
{{- end }}
{{- end }}
