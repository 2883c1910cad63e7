{{- define "emberps.labels" -}}
app.kubernetes.io/name: emberps
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The Service's name in DNS. */}}
{{- define "emberps.domain" -}}
{{ .Release.Name }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* What follows a pod's name in its address. */}}
{{- define "emberps.suffix" -}}
.{{ include "emberps.domain" . }}:7164
{{- end }}

{{/* The part of a pod's spec that all share. It takes the root and a group's values. */}}
{{- define "emberps.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .root.Values.imagePullSecrets }}
nodeSelector: {{ toJson .group.nodeSelector }}
tolerations: {{ toJson .group.tolerations }}
affinity: {{ toJson .group.affinity }}
securityContext:
  runAsNonRoot: true
  runAsUser: 7164
  runAsGroup: 7164
  fsGroup: 7164
  fsGroupChangePolicy: OnRootMismatch
  supplementalGroups: {{ toJson (.root.Values.supplementalGroups | default list) }}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "emberps.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/*
A server's resources. It takes the group's values. The kubelet counts active page cache as used, and first evicts the
pods that use more than they asked for. A limit equal to the request has the kernel reclaim that cache instead.
*/}}
{{- define "emberps.serverResources" -}}
{{- $given := .resources | default dict }}
{{- $defaults := dict }}
{{- if not (dig "requests" "memory" "" $given) }}
{{- $memory := dig "limits" "memory" (printf "%dMi" (add .cacheMb 640)) $given }}
{{- $defaults = dict "requests" (dict "memory" $memory) "limits" (dict "memory" $memory) }}
{{- end }}
{{- mergeOverwrite $defaults $given | toJson }}
{{- end }}

{{/* What a client in a pod needs: a worker, a follower, or ps_ctl under `kubectl exec`. */}}
{{- define "emberps.credentials" -}}
{{- with .Values.access }}
{{- if .tlsSecret }}
- {name: EMBERPS_TLS_CA, value: /etc/emberps/tls/ca.crt}
{{- end }}
{{- if .mutualTls }}
- {name: EMBERPS_TLS_CERT, value: /etc/emberps/tls/tls.crt}
- {name: EMBERPS_TLS_KEY, value: /etc/emberps/tls/tls.key}
{{- end }}
{{- if .tokenSecret }}
- {name: EMBERPS_TOKEN_FILE, value: /etc/emberps/tokens/token}
{{- end }}
{{- end }}
{{- end }}

{{- define "emberps.secretMounts" -}}
{{- if .Values.access.tlsSecret }}
- {name: tls, mountPath: /etc/emberps/tls, readOnly: true}
{{- end }}
{{- if .Values.access.tokenSecret }}
- {name: tokens, mountPath: /etc/emberps/tokens, readOnly: true}
{{- end }}
{{- end }}

{{/* It takes the root, and whether the pod needs the certificate's key. */}}
{{- define "emberps.secretVolumes" -}}
{{- with .root.Values.access.tlsSecret }}
- name: tls
  secret:
    secretName: {{ quote . }}
    defaultMode: 0440
    {{- if not $.withKey }}
    items: [{key: ca.crt, path: ca.crt}]
    {{- end }}
{{- end }}
{{- with .root.Values.access.tokenSecret }}
- name: tokens
  secret: {secretName: {{ quote . }}, defaultMode: 0440}
{{- end }}
{{- end }}
