{{- include "gpupool.defaults" . -}}
{{- if and (ne .Values.migration.mode "none") .Values.scheduler.aliases }}
{{- fail "scheduler.aliases would take the other stack's pods. Leave it empty until migration.mode is none." }}
{{- end }}
# A misspelt value would leave the node open to every pod, with nothing to show it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "gpupool.clusterMetadata" (list . "gpupool-node-pools") | nindent 2 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: gpupool.io/pool, operator: Exists}]
    # Not on CREATE: a node must be able to join.
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  validations:
    - expression: |-
        object.metadata.?labels[?'gpupool.io/pool'].orValue('any') in ['whole', 'shared', 'any'] ||
        object.metadata.?labels[?'gpupool.io/pool'] == oldObject.metadata.?labels[?'gpupool.io/pool']
      message: the label gpupool.io/pool must be whole, shared or any
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "gpupool.clusterMetadata" (list . "gpupool-node-pools") | nindent 2 }}
spec:
  policyName: gpupool-node-pools
  validationActions: [Deny]
