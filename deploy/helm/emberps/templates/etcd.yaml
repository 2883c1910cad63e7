{{- if dig "own" "enabled" false (.Values.etcd | default dict) }}
{{- include "emberps.checkFailover" . }}
{{- $own := .Values.etcd.own }}
{{- $name := print .Release.Name "-etcd" }}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
{{- if and .spec.replicas (ne (int .spec.replicas) (int $own.replicas)) }}
{{- fail (printf "etcd.own.replicas must stay %d, since etcd's volumes record its members" (int .spec.replicas)) }}
{{- end }}
{{- end }}
{{- $labels := set (include "emberps.labels" . | fromYaml) "app.kubernetes.io/component" "etcd" }}
{{- $selector := dict "matchLabels" $labels }}
{{- $group := include "emberps.keptApart" (dict "group" $own "term" (dict "labelSelector" $selector)) | fromYaml }}
{{- $tls := .Values.access.tlsSecret }}
{{- $scheme := empty $tls | ternary "http" "https" }}
{{- $host := .Values.listenHost | default "[::]" }}
{{- $domain := include "emberps.domain" . }}
{{- $peers := list }}
{{- range until (int $own.replicas) }}
{{- $peers = append $peers (printf "%s-%d=%s://%s-%d.%s:2380" $name . $scheme $name . $domain) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels:
    {{- include "emberps.labels" . | nindent 4 }}
spec:
  # The servers' Service, so that their certificate is for these pods too.
  serviceName: {{ .Release.Name }}
  replicas: {{ int $own.replicas }}
  # No pod is ready before most of them run.
  podManagementPolicy: Parallel
  selector: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      {{- include "emberps.pod" (dict "root" . "group" $group) | nindent 6 }}
      containers:
        - name: etcd
          image: {{ quote $own.image }}
          command: [etcd]
          args:
            - --name=$(POD)
            - --data-dir=/var/lib/etcd/data
            - --listen-client-urls={{ $scheme }}://{{ $host }}:2379
            - --listen-peer-urls={{ $scheme }}://{{ $host }}:2380
            - --listen-metrics-urls=http://{{ $host }}:2381
            - --advertise-client-urls={{ $scheme }}://$(POD).{{ $domain }}:2379
            - --initial-advertise-peer-urls={{ $scheme }}://$(POD).{{ $domain }}:2380
            - --initial-cluster={{ join "," $peers }}
            - --initial-cluster-token={{ $domain }}
            # The servers read no history.
            - --auto-compaction-retention=1h
            {{- if $tls }}
            {{- range list "" "peer-" }}
            - --{{ . }}cert-file=/etc/emberps/tls/tls.crt
            - --{{ . }}key-file=/etc/emberps/tls/tls.key
            - --{{ . }}trusted-ca-file=/etc/emberps/tls/ca.crt
            - --{{ . }}client-cert-auth
            {{- end }}
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['statefulset.kubernetes.io/pod-name']"}
            # For etcdctl under `kubectl exec`.
            - {name: ETCDCTL_ENDPOINTS, value: {{ include "emberps.etcdEndpoints" . | quote }}}
            {{- if $tls }}
            - {name: ETCDCTL_CACERT, value: /etc/emberps/tls/ca.crt}
            - {name: ETCDCTL_CERT, value: /etc/emberps/tls/tls.crt}
            - {name: ETCDCTL_KEY, value: /etc/emberps/tls/tls.key}
            {{- end }}
          ports:
            - {name: etcd, containerPort: 2379}
            - {name: etcd-peer, containerPort: 2380}
            - {name: etcd-metrics, containerPort: 2381}
          readinessProbe:
            httpGet: {path: /health, port: etcd-metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{ toJson $own.resources }}
          securityContext:
            {{- include "emberps.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/emberps/tls, readOnly: true}
            {{- end }}
      {{- with $tls }}
      volumes:
        - name: tls
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
      {{- end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $own.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $own.storage }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels:
    {{- include "emberps.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {{ toJson $selector }}
---
# Whoever writes to etcd decides which server is a primary.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "emberps.labels" . | nindent 4 }}
spec:
  podSelector: {{ toJson $selector }}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {{ toJson $selector }}}]
      ports: [{port: 2379}, {port: 2380}]
    # By cluster and not by release, so that another release can add servers to it.
    - from: [{podSelector: {matchLabels: {emberps/cluster: {{ include "emberps.cluster" . | quote }}}}}]
      ports: [{port: 2379}]
    - ports: [{port: 2381}]
{{- end }}
