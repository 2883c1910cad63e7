{{- if and .Values.followers.copies (eq .Values.servers.durability "periodic") }}
{{- fail "followers read the servers' journal, so servers.durability cannot be periodic" }}
{{- end }}
{{- $group := mergeOverwrite (deepCopy .Values.servers) .Values.followers }}
{{- $role := print "--follow=" .Release.Name "-server-$(SHARD)" (include "emberps.suffix" .) }}
{{- range until (int .Values.followers.copies) }}
---
{{ include "emberps.statefulSet" (dict "root" $ "name" (print "follower-" .) "component" "follower" "group" $group "role" $role) }}
{{- end }}
