{{- include "gpupool.defaults" . -}}
{{- if ne .Values.migration.mode "observe" }}
apiVersion: v1
kind: Pod
metadata:
  name: gpupool-test
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gpupool.selector" "test" | nindent 4 }}
  annotations:
    helm.sh/hook: test
    # It stays until the next test, for `helm test --logs`.
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  serviceAccountName: gpupool-controller
  imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
  nodeSelector: {{ toJson .Values.controller.nodeSelector }}
  tolerations: {{ toJson .Values.controller.tolerations }}
  securityContext: {{- include "gpupool.nonRootPod" . | nindent 4 }}
  containers:
    - name: validate
      {{- include "gpupool.image" . | nindent 6 }}
      command: [gpupool, validate, --gpupool-namespace, {{ .Release.Namespace | quote }}]
      securityContext: {{- include "gpupool.unprivileged" . | nindent 8 }}
{{- end }}
