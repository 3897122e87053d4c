# Here and not in crds/, which an upgrade skips.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{- include "gpupool.clusterMetadata" (list . "gpuresizes.gpupool.io") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  group: gpupool.io
  scope: Namespaced
  names: {kind: GpuResize, plural: gpuresizes, singular: gpuresize, categories: [gpupool]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Pod, type: string, jsonPath: .spec.pod}
        - {name: Container, type: string, jsonPath: .spec.container, priority: 1}
        - {name: Memory, type: string, jsonPath: .spec.memory}
        - {name: Compute, type: integer, jsonPath: .spec.compute}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Reason, type: string, jsonPath: .status.reason}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message, priority: 1}
      schema:
        openAPIV3Schema:
          description: Asks once for a new size of a running pod's share. It is deleted an hour after its outcome.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [pod]
              x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a GpuResize cannot be changed. Create another.
                - rule: has(self.memory) || has(self.compute)
                  message: give memory, compute or both
              properties:
                pod:
                  description: The name of a pod in this namespace.
                  type: string
                  maxLength: 253
                  pattern: '^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$'
                podUID: {type: string, maxLength: 64, description: "If set, a later pod of that name is left alone."}
                container: {type: string, maxLength: 63, description: Needed if the pod has several shares.}
                memory:
                  description: On each card, such as 8Gi or 50%. Left out, it stays as it is.
                  type: string
                  maxLength: 24
                  x-kubernetes-validations:
                    - rule: self.matches(r'^[0-9]{1,12}(\.[0-9]{1,6})?([KMGT]i|[kMGT]|%)$') && self.matches('[1-9]')
                      message: give a size with its unit, such as 8Gi, or a part of the card, such as 50%
                    - rule: "!self.matches('^[0-9]+([.][0-9]+)?%$') || double(self.replace('%', '')) <= 100.0"
                      message: a share has at most 100% of a card
                compute:
                  description: Percent of each card. Left out, it stays as it is.
                  type: integer
                  minimum: 1
                  maximum: 100
            status:
              type: object
              properties:
                phase: {type: string, description: Succeeded or Refused. Absent until there is an outcome.}
                reason: {type: string}
                message: {type: string}
                finishedAt: {type: string, format: date-time}
---
# Whoever may create a GpuResize in a namespace may resize its pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "gpupool.clusterMetadata" (list . "gpupool-resize") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - {apiGroups: [gpupool.io], resources: [gpuresizes], verbs: [create, get, list, watch, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "gpupool.clusterMetadata" (list . "gpupool-resize-view") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [gpupool.io], resources: [gpuresizes], verbs: [get, list, watch]}
