{{/* CEL by which the API server keeps everything that asks for no GPU away from the webhooks. */}}

{{- define "gpupool.cel.containers" -}}
({{ . }}.?spec.?containers.orValue([]) + {{ . }}.?spec.?initContainers.orValue([]))
{{- end }}

{{/* Takes the root context and an expression for a pod or a pod template. */}}
{{- define "gpupool.cel.asksForGpu" -}}
{{- $pod := index . 1 -}}
{{ include "gpupool.cel.containers" $pod }}.exists(c,
  [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(amounts,
    amounts.exists(name, amounts[name] != '0' &&
      (name.startsWith('gpupool.io/') || name.startsWith('nvidia.com/mig-') ||
        name in {{ include "gpupool.resources" (index . 0) }})))) ||
{{ $pod }}.?metadata.?annotations.orValue({}).exists(key,
  key in ['gpu-fraction', 'gpu-memory'] ||
  (key.startsWith('nvidia.com/container.') && key.contains('.gpu-memory.')))
{{- end }}

{{/*
What kube-scheduler leaves to gpupool of MIG. A profile that is not listed is served too, since admission adds
the first key to every such pod. kube-scheduler then also counts it, and words the refusal when none is free.
*/}}
{{- define "gpupool.migResources" -}}
{{- $names := list "gpupool.io/mig" -}}
{{- range $profile := splitList " " (print
  "1g.5gb 1g.6gb 1g.10gb 1g.12gb 1g.18gb 1g.20gb 1g.23gb 1g.24gb 1g.35gb 1g.45gb "
  "2g.10gb 2g.12gb 2g.20gb 2g.24gb 2g.35gb 2g.45gb 2g.48gb 3g.20gb 3g.40gb 3g.47gb 3g.48gb 3g.71gb 3g.90gb "
  "4g.20gb 4g.24gb 4g.40gb 4g.47gb 4g.48gb 4g.71gb 4g.90gb 4g.96gb 7g.40gb 7g.80gb 7g.94gb 7g.96gb 7g.141gb 7g.180gb "
  "1g.5gb.me 1g.6gb.me 1g.10gb.me 1g.12gb.me 1g.18gb.me 1g.23gb.me") -}}
{{- $names = append $names (print "nvidia.com/mig-" $profile) -}}
{{- end -}}
{{- toJson $names -}}
{{- end }}

{{/* Quantities arrive in canonical form, where only a fraction ends in m, u or n. */}}
{{- define "gpupool.cel.hasFraction" -}}
{{ include "gpupool.cel.containers" . }}.exists(c,
  [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(amounts,
    amounts[?'nvidia.com/gpu'].orValue('').matches('[mun]$|e-'))) ||
'gpupool.io/rewritten' in {{ . }}.?metadata.?annotations.orValue({})
{{- end }}

{{/* So that scaling a workload, or removing its finalizer, never depends on the controller. */}}
{{- define "gpupool.cel.templateChanges" -}}
{{- $applied := "metadata.?annotations[?'kubectl.kubernetes.io/last-applied-configuration']" -}}
oldObject == null || object.{{ . }} != oldObject.{{ . }} || object.{{ $applied }} != oldObject.{{ $applied }}
{{- end }}

{{/* Where the opt-in rule against unmetered access applies. */}}
{{- define "gpupool.meteredNamespaces" -}}
{{- $exempt := append (.Values.admission.exemptNamespaces | default list) .Release.Namespace | uniq -}}
{matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson $exempt }}}, {{ include "gpupool.ownNamespaces" . }}]}
{{- end }}

{{/* Selector terms for the namespaces whose pods are gpupool's. No namespace meets both of observe's. */}}
{{- define "gpupool.ownNamespaces" -}}
{{- if eq .Values.migration.mode "takeover" -}}
{key: gpupool.io/stack, operator: In, values: [gpupool]}
{{- else if eq .Values.migration.mode "observe" -}}
{key: gpupool.io/stack, operator: Exists}, {key: gpupool.io/stack, operator: DoesNotExist}
{{- end -}}
{{- end }}

{{/* In a takeover, a pod of any other namespace is gpupool's if it says so, or if no other stack could run it. */}}
{{- define "gpupool.cel.choosesUs" -}}
request.namespace == '{{ .Release.Namespace }}' ||
object.spec.?schedulerName.orValue('') == '{{ .Values.scheduler.name }}' ||
['gpupool.io/request', 'gpupool.io/grant'].exists(key, key in object.metadata.?annotations.orValue({})) ||
{{ include "gpupool.cel.containers" "object" }}.exists(c,
  c.?resources.?limits.orValue({}).exists(name, name.startsWith('gpupool.io/')))
{{- end }}

{{/* A static pod runs whatever admission says of its mirror, which only a kubelet creates. */}}
{{- define "gpupool.cel.isNoMirror" -}}
!('system:nodes' in request.userInfo.?groups.orValue([]))
{{- end }}

{{- define "gpupool.workloadKinds" -}}
workloads:
  template: spec.template
  rules:
    - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets]}
    - {apiGroups: [batch], resources: [jobs]}
    - {apiGroups: [""], resources: [replicationcontrollers]}
cronjobs:
  template: spec.jobTemplate.spec.template
  rules: [{apiGroups: [batch], resources: [cronjobs]}]
podtemplates:
  template: template
  rules: [{apiGroups: [""], resources: [podtemplates]}]
{{- end }}

{{- define "gpupool.workloadRules" -}}
{{- range .rules }}
- {{ merge (dict "apiVersions" (list "v1") "operations" (list "CREATE" "UPDATE")) . | toJson }}
{{- end }}
{{- end }}

{{/* The controller fills in caBundle. */}}
{{- define "gpupool.webhookClient" -}}
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  service: {name: gpupool-webhook, namespace: {{ (index . 0).Release.Namespace }}, path: {{ index . 1 }}, port: 443}
{{- end }}
