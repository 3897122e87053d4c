{{- range list "gpupool-controller" "gpupool-agent" }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "gpupool.metadata" (list $ .) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "gpupool.clusterMetadata" (list $ .) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ . }}}
subjects: [{kind: ServiceAccount, name: {{ . }}, namespace: {{ $.Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "gpupool.metadata" (list $ .) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ . }}}
subjects: [{kind: ServiceAccount, name: {{ . }}, namespace: {{ $.Release.Namespace }}}]
---
{{- end }}
# What kube-scheduler needs changes with each release, so it gets the cluster's own roles.
{{- range list "kube-scheduler" "volume-scheduler" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "gpupool.clusterMetadata" (list $ (print "gpupool-" .)) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ . }}"}
subjects: [{kind: ServiceAccount, name: gpupool-controller, namespace: {{ $.Release.Namespace }}}]
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "gpupool.clusterMetadata" (list . "gpupool-controller") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods/binding, pods/eviction, events], verbs: [create]}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list]}
  - {apiGroups: [gpupool.io], resources: [gpunodes, gpuquotas], verbs: [list, watch]}
  - {apiGroups: [gpupool.io], resources: [gpuresizes], verbs: [list, watch, delete]}
  - {apiGroups: [gpupool.io], resources: [gpuquotas/status, gpuresizes/status], verbs: [patch]}
  - {apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh], resources: [podgroups], verbs: [list, watch]}
  {{- if has "volcano" .Values.scheduler.aliases }}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups, podgroups/status], verbs: [patch]}
  {{- end }}
  # For the portal's advice on a pending pod.
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: [gpunodes.gpupool.io], verbs: [get, patch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [zz-gpupool]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "gpupool.metadata" (list . "gpupool-controller") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [gpupool-webhook], verbs: [get, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create, patch]}
  # To replace a controller that has gone silent.
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpupool-scheduler], verbs: [get, update]}
---
# The admission policy gpupool-agent narrows these writes to the agent's own node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "gpupool.clusterMetadata" (list . "gpupool-agent") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [gpupool.io], resources: [gpunodes], verbs: [get, create, patch]}
  # The kubelet's list of pods. Before 1.33 it has no right of its own.
  - {apiGroups: [""], resources: [nodes/pods], verbs: [get]}
  {{- if or .Values.agent.oldKubelets (semverCompare "<1.33.0-0" .Capabilities.KubeVersion.Version) }}
  - {apiGroups: [""], resources: [nodes/proxy], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "gpupool.metadata" (list . "gpupool-agent") | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch]}
