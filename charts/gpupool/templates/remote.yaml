{{- include "gpupool.defaults" . -}}
{{- define "gpupool.remoteSettings" -}}
{{- $remote := .Values.remote -}}
{{- $engine := dict -}}
{{- range $key, $image := $remote.engine }}{{ $_ := set $engine $key (include "gpupool.mirrored" (list $ $image)) }}{{ end -}}
{{- $own := dict "image" (include "gpupool.imageName" .) "pullPolicy" .Values.image.pullPolicy "engine" $engine -}}
{{- merge $own (omit $remote "engine") | toJson -}}
{{- end -}}
{{- if .Values.remote.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "gpupool.clusterMetadata" (list . "gpupool-remote") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "gpupool.clusterMetadata" (list . "gpupool-remote") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpupool-remote}
subjects: [{kind: ServiceAccount, name: gpupool-controller, namespace: {{ .Release.Namespace }}}]
---
# The right to create any pod anywhere would be the right to do anything.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "gpupool.clusterMetadata" (list . "gpupool-remote") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: the-controller-outside-its-namespace
      expression: >-
        request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:gpupool-controller' &&
        request.namespace != '{{ .Release.Namespace }}'
  variables:
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
  validations:
    - reason: Forbidden
      message: in other namespaces gpupool may create only unprivileged server pods, with no token and no Secret
      expression: |-
        'gpupool.io/serves' in object.metadata.?labels.orValue({}) &&
        object.spec.?automountServiceAccountToken == optional.of(false) &&
        object.spec.?serviceAccountName.orValue('default') == 'default' &&
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) && !object.spec.?hostIPC.orValue(false) &&
        object.spec.?volumes.orValue([]).all(v, !has(v.hostPath) && !has(v.secret) && !has(v.projected) && !has(v.persistentVolumeClaim) && !has(v.csi)) &&
        variables.containers.all(c,
          !c.?securityContext.?privileged.orValue(false) &&
          size(c.?securityContext.?capabilities.?add.orValue([])) == 0 &&
          c.?envFrom.orValue([]).all(source, !has(source.secretRef)) &&
          c.?env.orValue([]).all(variable, !variable.?valueFrom.?secretKeyRef.hasValue()))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "gpupool.clusterMetadata" (list . "gpupool-remote") | nindent 2 }}
spec:
  policyName: gpupool-remote
  validationActions: [Deny]
{{- end }}
