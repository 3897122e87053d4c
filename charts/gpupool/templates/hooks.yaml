{{- include "gpupool.defaults" . -}}
{{- define "gpupool.hook.metadata" -}}
name: gpupool-{{ .name }}
labels: {{ merge (include "gpupool.selector" .name | fromYaml) (include "gpupool.labels" .root | fromYaml) | toJson }}
annotations:
  helm.sh/hook: {{ .events }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}

{{/* A Job with rights of its own, which exist only while it runs: root, name, events, command, and rules by kind of role. */}}
{{- define "gpupool.hook" -}}
{{- $root := .root }}
{{- $name := print "gpupool-" .name }}
{{- $metadata := include "gpupool.hook.metadata" . }}
{{- $namespaced := printf "namespace: %q\n%s" $root.Release.Namespace $metadata }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- $namespaced | nindent 2 }}
{{- range $kind, $rules := .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- eq $kind "Role" | ternary $namespaced $metadata | nindent 2 }}
rules: {{ toJson $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- eq $kind "Role" | ternary $namespaced $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $root.Release.Namespace | quote }}}]
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- $namespaced | nindent 2 }}
    helm.sh/hook-weight: "1"
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 2
  # Under Helm's five minutes, so that a pod which cannot start fails the Job, and Helm removes it.
  activeDeadlineSeconds: 240
  template:
    metadata:
      labels: {{- include "gpupool.selector" .name | nindent 8 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- include "gpupool.podPlacement" (list $root $root.Values.controller) | nindent 6 }}
      securityContext: {{- include "gpupool.nonRootPod" $root | nindent 8 }}
      containers:
        - name: {{ .name }}
          {{- include "gpupool.image" $root | nindent 10 }}
          command: {{ concat (list "gpupool" .name) .arguments | toJson }}
          resources: {requests: {cpu: 10m, memory: 64Mi}}
          securityContext: {{- include "gpupool.unprivileged" $root | nindent 12 }}
{{- end }}

{{- define "gpupool.labelNamespace.rules" -}}
Role:
  - {apiGroups: [""], resources: [namespaces], resourceNames: [{{ .Release.Namespace | quote }}], verbs: [get, patch]}
{{- end }}

{{- define "gpupool.cleanUp.rules" -}}
{{ include "gpupool.labelNamespace.rules" . }}
  - {apiGroups: [""], resources: [pods], verbs: [list, delete]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, delete]}
ClusterRole:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [gpupool.io], resources: [gpunodes, gpupools], verbs: [list, delete]}
  - {apiGroups: [gpupool.io], resources: [gpupools/status], verbs: [patch]}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [gpupool-controller, gpupool-agent]
    verbs: [get]
{{- end }}

{{- $switch := toString .Values.hooks.labelNamespace }}
{{- if or (eq $switch "true") (and (eq $switch "auto") (ne (include "gpupool.platform" .) "kubernetes")) }}
{{- $arguments := list .Release.Namespace }}
{{- range list "enforce" "audit" "warn" }}
{{- $arguments = concat $arguments (list "--label" (print "pod-security.kubernetes.io/" .) "privileged") }}
{{- end }}
{{- if include "gpupool.usesClusterMonitoring" . }}
{{- $arguments = concat $arguments (list "--label" "openshift.io/cluster-monitoring" "true") }}
{{- end }}
{{- $rules := include "gpupool.labelNamespace.rules" . | fromYaml }}
{{- include "gpupool.hook" (dict "root" . "name" "label-namespace" "events" "pre-install,pre-upgrade" "arguments" $arguments "rules" $rules) }}
{{- end }}

{{- /* After the deletion: nothing is left to write the labels again, and Helm drops the release even if this fails. */}}
{{- if .Values.hooks.cleanUp }}
{{- $arguments := list "--gpupool-namespace" .Release.Namespace }}
{{- $rules := include "gpupool.cleanUp.rules" . | fromYaml }}
{{- include "gpupool.hook" (dict "root" . "name" "clean-up" "events" "post-delete" "arguments" $arguments "rules" $rules) }}
{{- end }}
