{{- with .Values.access }}
{{- if not (or .insecure (and .tlsSecret (or .tokenSecret .mutualTls))) }}
{{- fail "set access.tlsSecret with access.tokenSecret or access.mutualTls, or else access.insecure=true" }}
{{- end }}
{{- if and .mutualTls (not .tlsSecret) }}
{{- fail "access.mutualTls needs access.tlsSecret" }}
{{- end }}
{{- end }}
{{- if and .Values.servers.restore (not .Values.checkpointClaim) }}
{{- fail "servers.restore needs checkpointClaim" }}
{{- end }}
{{- include "emberps.checkFailover" . }}
{{- $group := .Values.servers }}
{{- if $group.standbys }}
{{- /* In every set a pod's index is its shard. */}}
{{- $term := dict "labelSelector" (dict "matchLabels" (include "emberps.memberLabels" . | fromYaml)) }}
{{- $_ := set $term "matchLabelKeys" (list "apps.kubernetes.io/pod-index") }}
{{- $group = include "emberps.keptApart" (dict "group" $group "term" $term) | fromYaml }}
{{- end }}
{{- $role := empty .Values.servers.restore | ternary "" (print "--restore=" .Values.servers.restore) }}
{{- range splitList " " (include "emberps.memberSets" .) }}
---
{{ include "emberps.statefulSet" (dict "root" $ "name" . "component" "server" "group" $group "role" $role) }}
{{- end }}
