{{- define "gpupool.schedulerConfiguration" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
# The extender must see every node: the one with room may not be in a sample.
percentageOfNodesToScore: 100
# gpupool wakes a pod only when it fits, so a long backoff would just leave the card idle.
podInitialBackoffSeconds: 1
podMaxBackoffSeconds: 1
clientConnection: {qps: 200, burst: 400}
leaderElection:
  leaderElect: true
  resourceNamespace: {{ .Release.Namespace }}
  resourceName: gpupool-scheduler
  # A standby takes over within the duration and two retries of up to 2.2 s. The defaults come to 24 s.
  leaseDuration: 12s
  renewDeadline: 10s
  retryPeriod: 1s
profiles:
  {{- range prepend .Values.scheduler.aliases .Values.scheduler.name | uniq }}
  - schedulerName: {{ . | quote }}
    plugins:
      # Default preemption evicts blind to cards.
      postFilter: {disabled: [{name: DefaultPreemption}]}
      {{- if eq . $.Values.scheduler.name }}
      # What a pod prefers comes first, then gpupool's ranking (200 a step), then the rest (100 each at most).
      score:
        enabled:
          - {name: NodeAffinity, weight: 2000}
          - {name: InterPodAffinity, weight: 2000}
          - {name: PodTopologySpread, weight: 2000}
          - {name: TaintToleration, weight: 3000}
        disabled: [{name: NodeResourcesBalancedAllocation}, {name: ImageLocality}]
    pluginConfig:
      # Only pods that ask to be spread are.
      - {name: PodTopologySpread, args: {defaultingType: List}}
      {{- end }}
  {{- end }}
extenders:
  - urlPrefix: http://127.0.0.1:9402
    filterVerb: filter
    bindVerb: bind
    nodeCacheCapable: true
    ignorable: false
    httpTimeout: 30s
    managedResources:
      {{- range concat (include "gpupool.resources" . | fromJsonArray) (include "gpupool.migResources" . | fromJsonArray) }}
      - {name: {{ . }}, ignoredByScheduler: true}
      {{- end }}
  # Scores the nodes for any pod that is left with several. If it fails, kube-scheduler goes on without it.
  - urlPrefix: http://127.0.0.1:9402
    prioritizeVerb: prioritize
    weight: 20
    nodeCacheCapable: true
    ignorable: true
    httpTimeout: 1s
{{- end }}
