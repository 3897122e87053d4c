{{- include "gpupool.defaults" . -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {{- include "gpupool.clusterMetadata" (list . "gpupool-validator") | nindent 2 }}
description: For gpupool's validators, which never displace a tenant.
value: 0
preemptionPolicy: Never
---
# The controller and `gpupool validate` add the node, the cards and the probe's arguments.
apiVersion: v1
kind: PodTemplate
metadata: {{- include "gpupool.metadata" (list . "gpupool-validator") | nindent 2 }}
template:
  metadata:
    labels: {{- include "gpupool.selector" "validator" | nindent 6 }}
  spec:
    restartPolicy: Never
    # The longest that it can hold a card.
    activeDeadlineSeconds: 300
    terminationGracePeriodSeconds: 1
    automountServiceAccountToken: false
    priorityClassName: gpupool-validator
    tolerations: [{operator: Exists}]
    imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
    securityContext: {{- include "gpupool.nonRootPod" . | nindent 6 }}
    containers:
      - name: validator
        {{- include "gpupool.image" . | nindent 8 }}
        command: [python, -m, gpupool.bringup.validation.probe]
        # Under NVIDIA's runtime, libcuda comes only with compute.
        env: [{name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}]
        terminationMessagePolicy: FallbackToLogsOnError
        # No requests, so that it fits on a node whose CPU and RAM are all booked.
        resources: {}
        securityContext: {{- include "gpupool.unprivileged" . | nindent 10 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "gpupool.metadata" (list . "gpupool-validation") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, create, delete]}
  - {apiGroups: [""], resources: [podtemplates], resourceNames: [gpupool-validator], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "gpupool.clusterMetadata" (list . "gpupool-validation") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list]}
  - {apiGroups: [gpupool.io], resources: [gpunodes], verbs: [get, list]}
{{- range $kind, $metadata := dict "Role" "gpupool.metadata" "ClusterRole" "gpupool.clusterMetadata" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- include $metadata (list $ "gpupool-validation") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: gpupool-validation}
subjects: [{kind: ServiceAccount, name: gpupool-controller, namespace: {{ $.Release.Namespace }}}]
{{- end }}
