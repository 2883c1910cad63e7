{{- if and .Values.followers.copies (eq .Values.servers.durability "periodic") }}
{{- fail "followers read the servers' journal, so servers.durability cannot be periodic" }}
{{- end }}
{{- $group := mergeOverwrite (deepCopy .Values.servers) .Values.followers }}
{{- $sources := list }}
{{- range splitList " " (include "emberps.memberSets" .) }}
{{- $sources = append $sources (print $.Release.Name "-" . "-$(SHARD)" (include "emberps.suffix" $)) }}
{{- end }}
{{- $role := print "--follow=" (join "," $sources) }}
{{- range until (int .Values.followers.copies) }}
---
{{ include "emberps.statefulSet" (dict "root" $ "name" (print "follower-" .) "component" "follower" "group" $group "role" $role) }}
{{- end }}
