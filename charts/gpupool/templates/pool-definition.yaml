# Not in crds/, which Helm leaves alone on an upgrade.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{- include "gpupool.clusterMetadata" (list . "gpupools.gpupool.io") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  group: gpupool.io
  scope: Cluster
  names: {kind: GpuPool, plural: gpupools, singular: gpupool, shortNames: [gp], categories: [gpupool]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Nodes, type: integer, jsonPath: .status.nodes}
        - {name: Ready, type: integer, jsonPath: .status.readyNodes}
        - {name: Failed, type: integer, jsonPath: .status.failedNodes}
        - {name: Outdated, type: integer, jsonPath: .status.outdatedNodes}
        - {name: Driver, type: string, jsonPath: .spec.driver.version, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          description: How the cluster's GPU nodes are brought up and upgraded.
          type: object
          x-kubernetes-validations:
            - rule: self.metadata.name == 'default'
              message: metadata.name must be default, since a cluster has one GpuPool
          properties:
            spec: {{ .Files.Get "files/pool-schema.yaml" | fromYaml | toJson }}
            status:
              type: object
              properties:
                {{- range list "observedGeneration" "nodes" "readyNodes" "failedNodes" "outdatedNodes" }}
                {{ . }}: {type: integer}
                {{- end }}
                state: {type: string}
                message: {type: string}
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      {{- range list "type" "status" "reason" "message" "lastTransitionTime" }}
                      {{ . }}: {type: string}
                      {{- end }}
