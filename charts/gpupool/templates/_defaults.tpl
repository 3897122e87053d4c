{{/*
`helm upgrade --reuse-values` renders with the installed chart's defaults, which lack the values added since.
Each template that reads those includes this first. A test keeps the copy equal to values.yaml.
*/}}
{{- define "gpupool.defaults" -}}
{{- include "gpupool.fillIn" (list .Values (include "gpupool.addedValues" . | fromYaml)) -}}
{{- end }}

{{- define "gpupool.addedValues" -}}
global: {registry: ""}
platform: auto
hooks: {labelNamespace: auto, cleanUp: true}
placement:
  oversubscriptionRatio: 2
preemption:
  enabled: true
  cpuOnlyVictims: false
  maxGraceSeconds: 600
admission:
  refuseUnmeteredAccess: false
  exemptNamespaces: [kube-system, gpu-operator, nvidia-gpu-operator]
elastic: {idleSeconds: 30, waitSeconds: 300, parking: false, hostMarginMiB: 1024}
portal:
  enabled: true
  existingSecret: ""
  tlsSecret: ""
  service: {type: ClusterIP, port: 80, annotations: {}}
monitoring:
  prometheusUrl: ""
  serviceMonitors: {enabled: auto, interval: 15s, labels: {}}
  alerts: {enabled: auto, labels: {}, idleHours: 4, pendingMinutes: 30, turnMinutes: 4, guaranteeMinutes: 5}
  dashboards: {enabled: true, namespace: "", labels: {grafana_dashboard: "1"}, annotations: {}}
{{- end }}

{{/* Not `merge`, which takes false for missing, and would put back a label that was removed. */}}
{{- define "gpupool.fillIn" -}}
{{- $given := index . 0 -}}
{{- range $key, $default := index . 1 -}}
{{- if kindIs "invalid" (index $given $key) -}}
{{- $_ := set $given $key $default -}}
{{- else if and (kindIs "map" $default) (ne $key "labels") -}}
{{- include "gpupool.fillIn" (list (index $given $key) $default) -}}
{{- end -}}
{{- end -}}
{{- end }}
