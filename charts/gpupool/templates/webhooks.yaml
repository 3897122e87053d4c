{{- include "gpupool.defaults" . -}}
{{- $kinds := include "gpupool.workloadKinds" . | fromYaml }}
# Mutating webhooks run in the order of these names. Going last, gpupool sees the GPUs that others add.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "gpupool.clusterMetadata" (list . "zz-gpupool") | nindent 2 }}
webhooks:
  {{- $scopes := dict "pods" (include "gpupool.ownNamespaces" .) }}
  {{- if eq .Values.migration.mode "takeover" }}
  {{- $_ := set $scopes "chosen-pods" "{key: gpupool.io/stack, operator: NotIn, values: [gpupool]}" }}
  {{- end }}
  {{- range $name, $namespaces := $scopes }}
  - name: {{ $name }}.gpupool.io
    {{- include "gpupool.webhookClient" (list $ "/pods") | nindent 4 }}
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    namespaceSelector: {matchExpressions: [{{ $namespaces }}]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    matchConditions:
      - name: asks-for-a-gpu
        expression: |- {{- include "gpupool.cel.asksForGpu" (list $ "object") | nindent 10 }}
      {{- if eq $name "chosen-pods" }}
      - name: chooses-gpupool
        expression: |- {{- include "gpupool.cel.choosesUs" $ | nindent 10 }}
      {{- end }}
      - name: is-no-server-pod
        expression: >-
          request.userInfo.username != 'system:serviceaccount:{{ $.Release.Namespace }}:gpupool-controller' ||
          !('gpupool.io/grant' in object.metadata.?annotations.orValue({}))
  {{- end }}
  # Lets a Pod's file be applied twice. It sees only updates that would otherwise be refused, so it may fail open.
  - name: reapplied-pods.gpupool.io
    {{- include "gpupool.webhookClient" (list . "/pods") | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 3
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
    matchConditions:
      - name: was-admitted
        expression: "'gpupool.io/request' in oldObject.metadata.?annotations.orValue({})"
      - name: edits-what-admission-replaced
        expression: |-
          object.spec.schedulerName != oldObject.spec.schedulerName ||
          object.spec.?nodeName != oldObject.spec.?nodeName || object.spec.?affinity != oldObject.spec.?affinity ||
          {{ include "gpupool.cel.containers" "object" }}.map(c, [c.?resources, c.?env]) !=
          {{ include "gpupool.cel.containers" "oldObject" }}.map(c, [c.?resources, c.?env])
  {{- if .Values.admission.refuseUnmeteredAccess }}
  # No policy can see an image's variables, so they are overridden. It may fail open: pods that ask for no
  # GPU must not depend on the controller, and the agent reports any that then use a card.
  - name: unmetered-pods.gpupool.io
    {{- include "gpupool.webhookClient" (list . "/pods/hide-cards") | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 3
    reinvocationPolicy: IfNeeded
    namespaceSelector: {{ include "gpupool.meteredNamespaces" . }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    matchConditions:
      - name: is-no-mirror
        expression: {{ include "gpupool.cel.isNoMirror" . | quote }}
      - name: leaves-the-variable-to-an-image
        expression: |-
          {{ include "gpupool.cel.containers" "object" }}.exists(c,
            !c.?env.orValue([]).exists(variable, variable.name == 'NVIDIA_VISIBLE_DEVICES'))
  {{- end }}
  {{- range $name, $kind := $kinds }}
  - name: {{ $name }}.gpupool.io
    {{- include "gpupool.webhookClient" (list $ "/templates/rewrite") | nindent 4 }}
    failurePolicy: Fail
    namespaceSelector: {matchExpressions: [{{ include "gpupool.ownNamespaces" $ }}]}
    rules: {{- include "gpupool.workloadRules" $kind | indent 6 }}
    matchConditions:
      - name: template-changes
        expression: {{ include "gpupool.cel.templateChanges" $kind.template | quote }}
      - name: asks-for-a-fraction
        expression: |- {{- include "gpupool.cel.hasFraction" (print "object." $kind.template) | nindent 10 }}
  {{- end }}
---
# Refuses a bad template when it is applied, not when its pods are made. The pods are checked again, so it may fail open.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "gpupool.clusterMetadata" (list . "zz-gpupool") | nindent 2 }}
webhooks:
  {{- range $name, $kind := $kinds }}
  - name: {{ $name }}.gpupool.io
    {{- include "gpupool.webhookClient" (list $ "/templates/check") | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 3
    namespaceSelector: {matchExpressions: [{{ include "gpupool.ownNamespaces" $ }}]}
    rules: {{- include "gpupool.workloadRules" $kind | indent 6 }}
    matchConditions:
      - name: template-changes
        expression: {{ include "gpupool.cel.templateChanges" $kind.template | quote }}
      - name: asks-for-a-gpu
        expression: |- {{- include "gpupool.cel.asksForGpu" (list $ (print "object." $kind.template)) | nindent 10 }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "gpupool.metadata" (list . "gpupool-webhook") | nindent 2 }}
spec:
  selector: {{- include "gpupool.selector" "controller" | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: webhook}
---
# Made empty here, so that the controller needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata: {{- include "gpupool.metadata" (list . "gpupool-webhook") | nindent 2 }}
type: Opaque
