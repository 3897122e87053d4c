{{- define "gpupool.quotaFigures" -}}
type: object
minProperties: 1
properties:
  cards:
    description: A share counts as the larger of its parts of the card's memory and compute.
    type: number
    minimum: 0
    maximum: 1000000
  memory:
    description: GPU memory, over all cards, with a unit.
    type: string
    maxLength: 20
    x-kubernetes-validations:
      - rule: self.matches('^(0|[0-9]{1,9}([.][0-9]{1,6})?[MGT]i?)$')
        message: must be a size with a unit, such as 80Gi
  compute:
    description: Percent of one card, over all cards; 250 is two cards and a half.
    type: integer
    minimum: 0
    maximum: 100000000
{{- end -}}
# Not in crds/, which Helm leaves alone on an upgrade.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{- include "gpupool.clusterMetadata" (list . "gpuquotas.gpupool.io") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  group: gpupool.io
  scope: Namespaced
  names: {kind: GpuQuota, plural: gpuquotas, singular: gpuquota, shortNames: [gq], categories: [gpupool]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Model, type: string, jsonPath: .spec.model}
        - {name: Guarantee, type: string, jsonPath: .status.summary.guarantee}
        - {name: Ceiling, type: string, jsonPath: .status.summary.ceiling}
        - {name: Used, type: string, jsonPath: .status.summary.used}
        - {name: Pending, type: integer, jsonPath: .status.pendingPods}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          description: What a namespace is guaranteed of the pool, and the most that it may hold.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-validations:
                - rule: has(self.guarantee) || has(self.ceiling)
                  message: give a guarantee, a ceiling, or both
                {{- range list "cards" "compute" }}
                - rule: >-
                    !has(self.guarantee) || !has(self.ceiling) || !has(self.guarantee.{{ . }}) || !has(self.ceiling.{{ . }}) ||
                    self.guarantee.{{ . }} <= self.ceiling.{{ . }}
                  fieldPath: .guarantee.{{ . }}
                  message: must not be more than ceiling.{{ . }}
                {{- end }}
                - rule: >-
                    !has(self.guarantee) || !has(self.ceiling) || !has(self.guarantee.memory) || !has(self.ceiling.memory) ||
                    !isQuantity(self.guarantee.memory) || !isQuantity(self.ceiling.memory) ||
                    !quantity(self.guarantee.memory).isGreaterThan(quantity(self.ceiling.memory))
                  fieldPath: .guarantee.memory
                  message: must not be more than ceiling.memory
              properties:
                model:
                  description: Counts only cards of this model, matched by whole words (A10 is not A100). Default, every card.
                  type: string
                  maxLength: 64
                  x-kubernetes-validations:
                    - rule: self.matches('^[A-Za-z0-9][A-Za-z0-9 ._-]*$')
                      message: must name one model, such as A100; make one GpuQuota for each
                guarantee:
                  description: Lent to others while idle, and taken back when this namespace needs it.
                  {{- include "gpupool.quotaFigures" . | nindent 18 }}
                ceiling:
                  description: Pods that would pass it wait.
                  {{- include "gpupool.quotaFigures" . | nindent 18 }}
            status:
              type: object
              properties:
                {{- range $name, $meaning := dict "used" "What its pods have been granted." "borrowed" "The part of that beyond the guarantee." }}
                {{ $name }}:
                  description: {{ $meaning }}
                  type: object
                  properties: {cards: {type: number}, memory: {type: string}, compute: {type: integer}}
                {{- end }}
                pendingPods: {type: integer}
                summary: {type: object, additionalProperties: {type: string}}
                message: {type: string}
---
# Whoever can see a namespace can see its quotas. Only a cluster's administrators can write them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpupool-view-quotas
  labels:
    app.kubernetes.io/name: gpupool
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [gpupool.io], resources: [gpuquotas], verbs: [get, list, watch]}
