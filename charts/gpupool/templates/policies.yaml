apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "gpupool.clusterMetadata" (list . "gpupool-annotations") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    # On CREATE, the webhook overwrites them.
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE]}
  matchConditions:
    - name: not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:gpupool-controller'
  variables:
    - name: changed
      expression: |-
        ['gpupool.io/request', 'gpupool.io/grant', 'gpupool.io/epoch', 'gpupool.io/resizing', 'gpupool.io/link', 'gpupool.io/servers'].filter(key,
          object.metadata.?annotations[?key] !=
          (oldObject == null ? optional.none() : oldObject.metadata.?annotations[?key]))
    - name: editedRequest
      expression: |-
        oldObject == null || !('gpupool.io/request' in oldObject.metadata.?annotations.orValue({})) ? [] :
        (object.metadata.?annotations.orValue({}).map(key, key) + oldObject.metadata.annotations.map(key, key)).filter(key,
          (key in {{ include "gpupool.requestAnnotations" . }} ||
            (key.startsWith('nvidia.com/container.') && key.contains('.gpu-memory.'))) &&
          object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key]) +
        ['aliyun.com/gpu-count'].filter(key, object.metadata.?labels[?key] != oldObject.metadata.?labels[?key])
  validations:
    # Otherwise the edit would be accepted, and do nothing.
    - expression: size(variables.editedRequest) == 0
      reason: Forbidden
      messageExpression: >-
        string(variables.editedRequest[0]) + ' is part of the GPU request, which is fixed when a pod is created. ' +
        'Create the pod again, for instance with kubectl replace --force.'
    - expression: size(variables.changed) == 0
      reason: Forbidden
      messageExpression: >-
        'only gpupool may write the annotation ' + variables.changed.join(', ') +
        '. Leave it as it is; to change a share, use gpupool resize.'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "gpupool.clusterMetadata" (list . "gpupool-agent") | nindent 2 }}
spec:
  # RBAC cannot say "its own node".
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
      - {apiGroups: [gpupool.io], apiVersions: ["*"], resources: [gpunodes], operations: [CREATE, UPDATE]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: the-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:gpupool-agent'
  validations:
    - expression: object.metadata.name in request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([])
      reason: Forbidden
      message: an agent may write only the objects of its own node
    - expression: |-
        request.resource.resource != 'nodes' || (
          object.spec == oldObject.spec &&
          object.metadata.?annotations == oldObject.metadata.?annotations &&
          object.metadata.?finalizers == oldObject.metadata.?finalizers &&
          object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
          [object, oldObject].all(node, node.metadata.?labels.orValue({}).all(key,
            key.startsWith('nvidia.com/') || object.metadata.?labels[?key] == oldObject.metadata.?labels[?key])))
      reason: Forbidden
      message: an agent may change only the nvidia.com labels of its node
{{- range list "gpupool-annotations" "gpupool-agent" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "gpupool.clusterMetadata" (list $ .) | nindent 2 }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
