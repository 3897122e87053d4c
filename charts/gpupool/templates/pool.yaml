{{- include "gpupool.defaults" . -}}
{{- include "gpupool.checkPool" . -}}
{{- $secrets := list }}
{{- range .Values.imagePullSecrets }}{{ $secrets = append $secrets .name }}{{ end }}
{{- $site := dict "image" (include "gpupool.imageName" .) "imagePullPolicy" .Values.image.pullPolicy "imagePullSecrets" $secrets }}
{{- $_ := set $site "registry" (include "gpupool.registry" .) }}
{{- $_ = set $site "platform" (include "gpupool.platform" .) }}
{{- $_ = set $site "nodeSelector" (.Values.agent.nodeSelector | default dict) }}
{{- $_ = set $site "driverRoot" .Values.agent.driverRoot }}
{{- $_ = set $site "migration" .Values.migration.mode }}
{{- $agent := dict }}
{{- range include (print .Template.BasePath "/agent.yaml") . | splitList "\n---\n" }}
{{- if eq (fromYaml .).kind "DaemonSet" }}{{ $agent = fromYaml . }}{{ end }}
{{- end }}
{{- $_ = set $agent.metadata "annotations" (dict "meta.helm.sh/release-name" .Release.Name "meta.helm.sh/release-namespace" .Release.Namespace) }}
# The controller watches this. It makes the GpuPool from it, and owns by it all that it starts.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "gpupool.metadata" (list . "gpupool-pool") | nindent 2 }}
data:
  spec.json: {{ .Values.pool | toJson | quote }}
  site.json: {{ $site | toJson | quote }}
  agent.json: {{ $agent | toJson | quote }}
---
# For the probe, the driver and the toolkit, none of which calls the API server.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "gpupool.metadata" (list . "gpupool-bringup") | nindent 2 }}
automountServiceAccountToken: false
---
# The admission policy below narrows the writes to Nodes and DaemonSets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "gpupool.clusterMetadata" (list . "gpupool-reconciler") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [gpupool.io], resources: [gpupools], verbs: [list, watch, create, patch]}
  - {apiGroups: [gpupool.io], resources: [gpupools/status], verbs: [patch]}
  - {apiGroups: [gpupool.io], resources: [gpunodes], verbs: [create, patch, delete]}
  - {apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh], resources: [podgroups], verbs: [get]}
  - {apiGroups: [nvidia.com], resources: [clusterpolicies], verbs: [list, watch]}
  - {apiGroups: [image.openshift.io], resources: [imagestreams], resourceNames: [driver-toolkit], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "gpupool.metadata" (list . "gpupool-reconciler") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list, watch, create, delete]}
{{- range $kind, $metadata := dict "ClusterRole" "gpupool.clusterMetadata" "Role" "gpupool.metadata" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- include $metadata (list $ "gpupool-reconciler") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: gpupool-reconciler}
subjects: [{kind: ServiceAccount, name: gpupool-controller, namespace: {{ $.Release.Namespace }}}]
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "gpupool.clusterMetadata" (list . "gpupool-reconciler") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
      - {apiGroups: [apps], apiVersions: [v1], resources: [daemonsets], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: the-controller
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:gpupool-controller'
  validations:
    - expression: |-
        request.resource.resource != 'nodes' || (
          object.spec == oldObject.spec &&
          object.metadata.?finalizers == oldObject.metadata.?finalizers &&
          object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
          [object, oldObject].all(node,
            {{- range list "labels" "annotations" }}
            node.metadata.?{{ . }}.orValue({}).all(key,
              key.startsWith('gpupool.io/') || object.metadata.?{{ . }}[?key] == oldObject.metadata.?{{ . }}[?key]) &&
            {{- end }}
            true))
      reason: Forbidden
      message: the controller may change only the gpupool.io labels and annotations of a node
    - expression: |-
        request.resource.resource != 'daemonsets' ||
        (oldObject == null ? object : oldObject).metadata.name.matches(
          request.operation == 'CREATE' ? '^gpupool-(agent$|driver-|toolkit-)' : '^gpupool-(driver|toolkit)-')
      reason: Forbidden
      message: the controller may write only the DaemonSets of the driver and the toolkit
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "gpupool.clusterMetadata" (list . "gpupool-reconciler") | nindent 2 }}
spec:
  policyName: gpupool-reconciler
  validationActions: [Deny]
