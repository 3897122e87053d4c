{{- include "gpupool.defaults" . -}}
{{- define "gpupool.monitoring.wants" -}}
{{- $switch := toString (index . 1) -}}
{{- $served := (index . 0).Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" (index . 2)) -}}
{{- $served = or $served (include "gpupool.isOpenShift" (index . 0)) -}}
{{- if or (eq $switch "true") (and (eq $switch "auto") $served) }}true{{ end -}}
{{- end }}

{{/* Root, name, namespace, and the labels by which another tool finds the object. */}}
{{- define "gpupool.monitoring.metadata" -}}
{{- $root := index . 0 -}}
name: {{ index . 1 }}
namespace: {{ index . 2 | default $root.Release.Namespace | quote }}
labels: {{ merge (dict) (index . 3) (include "gpupool.labels" $root | fromYaml) | toJson }}
{{- end }}

{{- $monitoring := .Values.monitoring }}
{{- $alerts := $monitoring.alerts }}
{{- $rules := .Files.Get "files/alerts.yaml"
  | replace "4h  # idleHours" (printf "%dh" (int $alerts.idleHours))
  | replace "4m  # turnMinutes" (printf "%dm" (int $alerts.turnMinutes))
  | replace "5m  # guaranteeMinutes" (printf "%dm" (int $alerts.guaranteeMinutes))
  | replace "30  # pendingMinutes" (toString (int $alerts.pendingMinutes)) }}
# `gpupool report` reads the address, and a Prometheus without the operator can mount the rules.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "gpupool.metadata" (list . "gpupool-monitoring") | nindent 2 }}
data:
  prometheusUrl: {{ $monitoring.prometheusUrl | quote }}
  alerts.yaml: | {{- $rules | nindent 4 }}

{{- range $component := list "agent" "controller" }}
{{- $labels := include "gpupool.selector" $component | fromYaml }}
{{- $_ := set $labels "gpupool.io/metrics" (print "gpupool-" $component) }}
---
apiVersion: v1
kind: Service
metadata: {{- include "gpupool.monitoring.metadata" (list $ (printf "gpupool-%s-metrics" $component) "" $labels) | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "gpupool.selector" $component | nindent 4 }}
  ports:
    - {name: metrics, port: {{ eq $component "agent" | ternary 9400 9401 }}, targetPort: http}
{{- if include "gpupool.monitoring.wants" (list $ $monitoring.serviceMonitors.enabled "ServiceMonitor") }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "gpupool.monitoring.metadata" (list $ (print "gpupool-" $component) "" $monitoring.serviceMonitors.labels) | nindent 2 }}
spec:
  jobLabel: gpupool.io/metrics
  selector:
    matchLabels: {gpupool.io/metrics: gpupool-{{ $component }}}
  endpoints:
    - port: metrics
      interval: {{ $monitoring.serviceMonitors.interval }}
      honorLabels: true
      relabelings:
        # Or a series that names no pod, such as a host process's, would name gpupool's own.
        - {action: labeldrop, regex: namespace|pod|container}
        {{- if eq $component "agent" }}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        {{- end }}
{{- end }}
{{- end }}

{{- if include "gpupool.monitoring.wants" (list . $alerts.enabled "PrometheusRule") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "gpupool.monitoring.metadata" (list . "gpupool" "" $alerts.labels) | nindent 2 }}
spec: {{- $rules | nindent 2 }}
{{- end }}

{{- with $monitoring.dashboards }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "gpupool.monitoring.metadata" (list $ "gpupool-dashboards" .namespace .labels) | nindent 2 }}
  annotations: {{ toJson .annotations }}
data: {{- ($.Files.Glob "files/dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
{{- end }}
