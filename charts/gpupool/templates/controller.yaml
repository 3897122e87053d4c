{{- include "gpupool.defaults" . -}}
{{- define "gpupool.controllerFiles" -}}
{{- $admission := dict "schedulerName" .Values.scheduler.name "dialects" .Values.dialects "migration" .Values.migration.mode -}}
{{- with .Values.runtimeClassName }}{{ $_ := set $admission "runtimeClassName" . }}{{ end -}}
{{- if .Values.remote.enabled }}{{ $_ := set $admission "remote" (include "gpupool.remoteSettings" . | fromJson) }}{{ end -}}
{{- $settings := dict "namespace" .Release.Namespace "admission" $admission "placement" .Values.placement -}}
{{- $_ := set $settings "evictOverGrant" (eq .Values.limits.watchdog.policy "evict") -}}
{{- $_ := set $settings "preemption" .Values.preemption -}}
{{- $_ := set $settings "replacesVolcano" (has "volcano" .Values.scheduler.aliases) -}}
{{- $portal := pick .Values.portal "enabled" "existingSecret" "tlsSecret" -}}
{{- $_ := set $settings "portal" (set $portal "prometheusUrl" .Values.monitoring.prometheusUrl) -}}
settings.json: {{ $settings | toJson | quote }}
gpunodes.json: {{ .Files.Get "crds/gpunodes.yaml" | fromYaml | toJson | quote }}
scheduler.yaml: | {{- include "gpupool.schedulerConfiguration" . | nindent 2 }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "gpupool.metadata" (list . "gpupool-controller") | nindent 2 }}
data: {{- include "gpupool.controllerFiles" . | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "gpupool.metadata" (list . "gpupool-controller") | nindent 2 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels: {{- include "gpupool.selector" "controller" | nindent 6 }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {{- include "gpupool.selector" "controller" | nindent 8 }}
      annotations:
        checksum/settings: {{ include "gpupool.controllerFiles" . | sha256sum }}
        kubectl.kubernetes.io/default-container: controller
    spec:
      serviceAccountName: gpupool-controller
      {{- include "gpupool.podPlacement" (list . .Values.controller) | nindent 6 }}
      securityContext: {{- include "gpupool.nonRootPod" . | nindent 8 }}
      {{- with .Values.controller.affinity }}
      affinity: {{ toJson . }}
      {{- else }}
      # Preferred, so that one node can hold them all, and a rollout its extra pod.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range $key, $weight := dict "kubernetes.io/hostname" 100 "topology.kubernetes.io/zone" 50 }}
            - weight: {{ $weight }}
              podAffinityTerm:
                topologyKey: {{ $key }}
                labelSelector:
                  matchLabels: {{- include "gpupool.selector" "controller" | nindent 20 }}
            {{- end }}
      {{- end }}
      # In a rollout every node may hold an old pod. This still keeps the new ones apart.
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "gpupool.selector" "controller" | nindent 14 }}
      containers:
        - name: controller
          {{- include "gpupool.image" . | nindent 10 }}
          command: [gpupool, controller, --settings, /etc/gpupool/settings.json]
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: http, containerPort: 9401}
            {{- if .Values.portal.enabled }}
            - {name: portal, containerPort: 9403}
            {{- end }}
          {{- include "gpupool.probes" . | nindent 10 }}
          resources: {{ toJson .Values.controller.resources }}
          securityContext: {{- include "gpupool.unprivileged" . | nindent 12 }}
          volumeMounts: [{name: settings, mountPath: /etc/gpupool, readOnly: true}]
        - name: kube-scheduler
          image: {{ include "gpupool.schedulerImage" . }}
          # Its port serves only probes, so it need not read the cluster's client authorities.
          command: [kube-scheduler, --config=/etc/gpupool/scheduler.yaml, --authentication-skip-lookup]
          livenessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.scheduler.resources }}
          securityContext: {{- include "gpupool.unprivileged" . | nindent 12 }}
          volumeMounts: [{name: settings, mountPath: /etc/gpupool, readOnly: true}]
      volumes:
        - {name: settings, configMap: {name: gpupool-controller}}
{{- if gt (int .Values.controller.replicas) 1 }}
---
# With one replica there is none: it could only block every drain of that node.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "gpupool.metadata" (list . "gpupool-controller") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "gpupool.selector" "controller" | nindent 6 }}
{{- end }}
