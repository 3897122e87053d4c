{{- include "gpupool.defaults" . -}}
{{- $images := list (include "gpupool.sourceImage" .) (include "gpupool.sourceSchedulerImage" .) }}
{{- range $name, $suffix := dict "driver" "-OS" "toolkit" "" }}
{{- with index $.Values.pool $name }}
{{- if .enabled }}
{{- $version := hasPrefix "sha256:" .version | ternary .version (print .version (ternary "-KERNEL" "" (.usePrecompiled | default false)) $suffix) }}
{{- $images = append $images (include "gpupool.reference" (list (print .repository "/" .image) $version)) }}
{{- end }}
{{- end }}
{{- end }}
{{- if .Values.remote.enabled }}
{{- $images = concat $images (values .Values.remote.engine | sortAlpha) }}
{{- end }}
# For an air-gapped site: each image, and the name that it is pulled by. OS is a node's, such as ubuntu24.04.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "gpupool.metadata" (list . "gpupool-images") | nindent 2 }}
data:
  images: |
    {{- range $images }}
    {{ . }} {{ include "gpupool.mirrored" (list $ .) }}
    {{- end }}
