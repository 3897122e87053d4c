{{- include "gpupool.defaults" . -}}
{{- $agent := .Values.agent }}
{{- $settings := pick $agent "driverDelivery" "driverRoot" "kubeletDir" "stateDir" "health" "migConfigs" }}
{{- $_ := set $settings "computeMode" .Values.limits.computeMode }}
{{- $_ = set $settings "watchdog" (omit .Values.limits.watchdog "policy") }}
{{- $_ = set $settings "elastic" .Values.elastic }}
{{- $_ = set $settings "migration" .Values.migration.mode }}
{{- $settings = merge $settings (dict "namespace" .Release.Namespace "dialects" .Values.dialects) | toJson }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "gpupool.metadata" (list . "gpupool-agent") | nindent 2 }}
data:
  settings.json: {{ $settings | quote }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "gpupool.metadata" (list . "gpupool-agent") | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "gpupool.selector" "agent" | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {{- include "gpupool.selector" "agent" | nindent 8 }}
      annotations:
        checksum/settings: {{ $settings | sha256sum }}
    spec:
      serviceAccountName: gpupool-agent
      {{- include "gpupool.podPlacement" (list . $agent) | nindent 6 }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ . | quote }}
      {{- end }}
      # The agent keeps the driver open, so it must leave for a reset or a driver upgrade.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: gpupool.io/agent, operator: NotIn, values: [paused]}
                  - {key: gpupool.io/stage, operator: NotIn, values: [NoGpu]}
                  {{- range list "device-plugin" "client" }}
                  - {key: nvidia.com/gpu.deploy.{{ . }}, operator: NotIn, values: [paused-for-driver-upgrade, paused-for-mig-change]}
                  {{- end }}
      # NVML names processes by the node's PIDs.
      hostPID: true
      containers:
        - name: agent
          {{- include "gpupool.image" . | nindent 10 }}
          command: [gpupool, agent, --settings, /etc/gpupool/settings.json]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            # Where NVIDIA's runtime is in use, this brings its libraries in, which tells the agent so.
            - {name: NVIDIA_VISIBLE_DEVICES, value: none}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          ports:
            - {name: http, containerPort: 9400}
          {{- include "gpupool.probes" . | nindent 10 }}
          resources: {{ toJson $agent.resources }}
          # To open every card without being granted one.
          securityContext: {privileged: true, runAsUser: 0}
          volumeMounts:
            - {name: settings, mountPath: /etc/gpupool, readOnly: true}
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: state, mountPath: {{ $agent.stateDir | quote }}}
            - {name: device-plugins, mountPath: "{{ $agent.kubeletDir }}/device-plugins"}
            - {name: pod-resources, mountPath: "{{ $agent.kubeletDir }}/pod-resources", readOnly: true}
      volumes:
        - {name: settings, configMap: {name: gpupool-agent}}
        - {name: host, hostPath: {path: /, type: Directory}}
        - {name: state, hostPath: {path: {{ $agent.stateDir | quote }}, type: DirectoryOrCreate}}
        # The kubelet keeps this folder here even when its root is elsewhere.
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}}
        - {name: pod-resources, hostPath: {path: "{{ $agent.kubeletDir }}/pod-resources", type: Directory}}
