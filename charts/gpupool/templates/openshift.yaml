{{- include "gpupool.defaults" . -}}
{{- if include "gpupool.isOpenShift" . }}
{{- /* The controller, the hooks, validators and tenants run under restricted-v2, and need none of this. */}}
{{- $volumes := dict
  "gpupool-agent" (list "configMap" "hostPath" "projected")
  "gpupool-bringup" (list "configMap" "downwardAPI" "emptyDir" "hostPath" "projected" "secret") }}
{{- range $account, $allowed := $volumes }}
---
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata: {{- include "gpupool.clusterMetadata" (list $ $account) | nindent 2 }}
allowPrivilegedContainer: true
allowPrivilegeEscalation: true
allowHostPID: true
allowHostDirVolumePlugin: true
allowHostIPC: false
# A GpuPool may set driver.hostNetwork or toolkit.hostNetwork.
allowHostNetwork: {{ eq $account "gpupool-bringup" }}
allowHostPorts: false
allowedCapabilities: []
defaultAddCapabilities: []
requiredDropCapabilities: []
readOnlyRootFilesystem: false
# Any higher, and it would be tried first for every pod that an administrator makes.
priority: 0
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seccompProfiles: ["*"]
volumes: {{ toJson $allowed }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "gpupool.metadata" (list $ (print $account "-scc")) | nindent 2 }}
rules:
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [{{ $account }}], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "gpupool.metadata" (list $ (print $account "-scc")) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $account }}-scc}
subjects: [{kind: ServiceAccount, name: {{ $account }}, namespace: {{ $.Release.Namespace }}}]
{{- end }}
{{- end }}

{{- if include "gpupool.usesClusterMonitoring" . }}
---
# The cluster's own Prometheus finds targets only in namespaces that let it look.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "gpupool.metadata" (list . "gpupool-prometheus") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [services, endpoints, pods], verbs: [get, list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "gpupool.metadata" (list . "gpupool-prometheus") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpupool-prometheus}
subjects: [{kind: ServiceAccount, name: prometheus-k8s, namespace: openshift-monitoring}]
{{- end }}
