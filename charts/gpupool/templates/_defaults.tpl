{{/*
`helm upgrade --reuse-values` renders with the installed chart's defaults, which lack the values added since.
Each template that reads those includes this first. A test keeps the copy equal to values.yaml.
*/}}
{{- define "gpupool.defaults" -}}
{{- include "gpupool.fillIn" (list .Values (include "gpupool.addedValues" . | fromYaml)) -}}
{{- end }}

{{- define "gpupool.addedValues" -}}
pool:
  driver: {enabled: true, repository: nvcr.io/nvidia, image: driver, version: "595.91.07"}
  toolkit: {enabled: true, repository: nvcr.io/nvidia/k8s, image: container-toolkit, version: v1.20.0}
  upgrade: {automatic: true, maxParallel: 1, maxUnavailable: 25%}
  mig: {strategy: single}
  validation: {enabled: true}
global: {registry: ""}
platform: auto
controller: {affinity: {}}
agent: {migConfigs: {}}
migration: {mode: none}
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
remote:
  enabled: false
  engine:
    serverImage: ghcr.io/lupinemachines/lupine-server:v1.0.0-cuda-12.4.1-ubuntu22.04
    clientImage: ghcr.io/lupinemachines/lupine-client:v1.0.0-cuda-12.4.1-ubuntu22.04-slim
  network: ""
  serverResources:
    requests: {cpu: "0", memory: "0"}
  serverTolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  tunnelResources:
    requests: {cpu: 10m, memory: 48Mi}
    limits: {cpu: "1", memory: 192Mi}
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
