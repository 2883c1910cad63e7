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
{{- $role := empty .Values.servers.restore | ternary "" (print "--restore=" .Values.servers.restore) }}
{{ include "emberps.statefulSet" (dict "root" . "name" "server" "component" "server" "group" .Values.servers "role" $role) }}
