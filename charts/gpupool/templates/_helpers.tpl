{{/* Names are fixed, not derived from the release: a cluster has one gpupool. */}}

{{- define "gpupool.selector" -}}
app.kubernetes.io/name: gpupool
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "gpupool.labels" -}}
app.kubernetes.io/name: gpupool
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "gpupool.metadata" -}}
{{- $root := index . 0 -}}
name: {{ index . 1 }}
namespace: {{ $root.Release.Namespace }}
labels: {{- include "gpupool.labels" $root | nindent 2 }}
{{- end }}

{{- define "gpupool.clusterMetadata" -}}
name: {{ index . 1 }}
labels: {{- include "gpupool.labels" (index . 0) | nindent 2 }}
{{- end }}

{{/* kubernetes, openshift, k3s or rke2. */}}
{{- define "gpupool.platform" -}}
{{- $given := .Values.platform | default "auto" -}}
{{- $version := .Capabilities.KubeVersion.Version -}}
{{- if ne $given "auto" }}{{ $given }}
{{- else if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}openshift
{{- else if regexMatch "[+-]k3s" $version }}k3s
{{- else if regexMatch "[+-]rke2" $version }}rke2
{{- else }}kubernetes
{{- end -}}
{{- end }}

{{- define "gpupool.isOpenShift" -}}
{{- if eq (include "gpupool.platform" .) "openshift" }}true{{ end -}}
{{- end }}

{{- define "gpupool.usesClusterMonitoring" -}}
{{- if ne (toString .Values.monitoring.serviceMonitors.enabled) "false" }}{{ include "gpupool.isOpenShift" . }}{{ end -}}
{{- end }}

{{/* The registry that stands in for all others, or nothing. Not Rancher's own default, which may hold only Rancher's images. */}}
{{- define "gpupool.registry" -}}
{{- (.Values.global).registry | default "" | trimSuffix "/" -}}
{{- end }}

{{/* Root and an image. Every image goes through this, or through its twin in model/images.py. */}}
{{- define "gpupool.mirrored" -}}
{{- $registry := include "gpupool.registry" (index . 0) -}}
{{- $image := index . 1 -}}
{{- if and $registry $image (not (hasPrefix (print $registry "/") $image)) -}}
{{ $registry }}/{{ regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" $image "" }}
{{- else -}}
{{ $image }}
{{- end -}}
{{- end }}

{{/* A repository, and a tag or a digest. */}}
{{- define "gpupool.reference" -}}
{{ index . 0 }}{{ hasPrefix "sha256:" (index . 1) | ternary "@" ":" }}{{ index . 1 }}
{{- end }}

{{- define "gpupool.sourceImage" -}}
{{- include "gpupool.reference" (list .Values.image.repository (.Values.image.tag | default .Chart.AppVersion)) -}}
{{- end }}

{{- define "gpupool.imageName" -}}
{{- include "gpupool.mirrored" (list . (include "gpupool.sourceImage" .)) -}}
{{- end }}

{{- define "gpupool.image" -}}
image: {{ include "gpupool.imageName" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* v1.31.4-eks-2d5f260, v1.31.4-gke.1000 and v1.31.4+rke2r1 all give v1.31.4. */}}
{{- define "gpupool.sourceSchedulerImage" -}}
{{- $cluster := semver .Capabilities.KubeVersion.Version -}}
{{- $tag := .Values.scheduler.image.tag | default (printf "v%d.%d.%d" $cluster.Major $cluster.Minor $cluster.Patch) -}}
{{- include "gpupool.reference" (list .Values.scheduler.image.repository $tag) -}}
{{- end }}

{{- define "gpupool.schedulerImage" -}}
{{- include "gpupool.mirrored" (list . (include "gpupool.sourceSchedulerImage" .)) | quote -}}
{{- end }}

{{- define "gpupool.podPlacement" -}}
{{- $values := index . 1 -}}
imagePullSecrets: {{ toJson (index . 0).Values.imagePullSecrets }}
priorityClassName: {{ $values.priorityClassName | quote }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
{{- end }}

{{/* A pod's securityContext. OpenShift's restricted-v2 picks the user from the namespace's range, and refuses any other. */}}
{{- define "gpupool.nonRootPod" -}}
runAsNonRoot: true
{{- if not (include "gpupool.isOpenShift" .) }}
runAsUser: 65532
runAsGroup: 65532
{{- end }}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "gpupool.unprivileged" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{- define "gpupool.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 1
  failureThreshold: 120
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 2
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{/* Every resource of every request syntax, as a JSON list. */}}
{{- define "gpupool.resources" -}}
{{- list
  "gpupool.io/vgpu" "gpupool.io/memory" "gpupool.io/compute" "gpupool.io/millicards"
  "nvidia.com/gpu" "nvidia.com/gpu.shared"
  "nvidia.com/gpumem" "nvidia.com/gpumem-percentage" "nvidia.com/gpucores" "nvidia.com/priority"
  "aliyun.com/gpu-mem" "aliyun.com/gpu-core.percentage" "aliyun.com/gpu" "aliyun.com/gpu-count"
  "volcano.sh/vgpu-number" "volcano.sh/vgpu-memory" "volcano.sh/vgpu-memory-percentage" "volcano.sh/vgpu-cores"
  .Values.dialects.orionResource | uniq | toJson -}}
{{- end }}

{{/* Every pod annotation that shapes a request, as a JSON list. */}}
{{- define "gpupool.requestAnnotations" -}}
{{- list
  "gpupool.io/models" "gpupool.io/policy" "gpupool.io/elastic" "gpupool.io/remote"
  "gpu-fraction" "gpu-memory" "gpu-fraction-num-devices" "gpu-fraction-container-name"
  "nvidia.com/use-gputype" "nvidia.com/nouse-gputype" "nvidia.com/use-gpuuuid" "nvidia.com/nouse-gpuuuid"
  "nvidia.com/numa-bind" "hami.io/node-scheduler-policy" "hami.io/gpu-scheduler-policy" | toJson -}}
{{- end }}
