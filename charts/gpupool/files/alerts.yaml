# A Prometheus rule file, usable as it is. The chart puts its own values on the lines that name them.
# Each rule drops the target's labels, so an agent's restart or a second scrape job makes no second alert.
groups:
  - name: gpupool
    rules:
      - alert: GpupoolCardUnhealthy
        expr: min by (node, gpu, uuid, model) (gpupool_card_healthy) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} card {{ $labels.gpu }} is out of service"
          description: >-
            {{ $labels.model }} {{ $labels.uuid }} takes no new pods
            {{- range printf "group by (reason) (gpupool_card_unhealthy_info{uuid=%q})" $labels.uuid | query }}:
            {{ .Labels.reason }}{{ end }}. Pods on it:
            {{- range printf "group by (namespace, pod) (gpupool_container_info{uuid=%q})" $labels.uuid | query | sortByLabel "pod" }}
            {{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }} none{{ end }}.
            Run `gpupool doctor --cluster`.

      - alert: GpupoolUnaccountedUse
        expr: |
          group by (node, gpu, uuid, model, cause, owner) (
            gpupool_unaccounted_memory_used_bytes{cause!="host-graphics"}
            or gpupool_unaccounted_compute_used_ratio{cause!="host-graphics"}
          )
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.owner }} uses {{ $labels.node }} card {{ $labels.gpu }} without a Grant"
          description: >-
            {{ $labels.owner }} ({{ $labels.cause }}) uses {{ $labels.model }} {{ $labels.uuid }}, and no limit holds it.
            Pods granted that card:
            {{- range printf "group by (namespace, pod) (gpupool_container_info{uuid=%q})" $labels.uuid | query | sortByLabel "pod" }}
            {{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }} none{{ end }}.
            Stop it, or run it in a pod that asks for a GPU.

      # Where use is unknown the series is absent, and so is the alert. A released elastic share holds nothing.
      - alert: GpupoolShareIdle
        expr: |
          max by (node, gpu, uuid, model, namespace, pod, container) (
            max_over_time(gpupool_container_compute_used_ratio[5m])
          ) < 0.01
          unless on (uuid, namespace, pod, container) gpupool_container_holding == 0
        for: 4h  # idleHours
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} holds a GPU that it does not use"
          description: >-
            Its container {{ $labels.container }} has used under 1% of {{ $labels.node }} card {{ $labels.gpu }}
            ({{ $labels.model }} {{ $labels.uuid }}) for hours. Stop it, or see what `gpupool report` suggests.

      # Sooner than the 5 minutes after which, by default, the wait ends in an out-of-memory error.
      - alert: GpupoolTenantWaiting
        expr: |
          max by (node, gpu, uuid, model, namespace, pod, container) (gpupool_container_state{state="waiting"}) == 1
        for: 4m  # turnMinutes
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} is waiting for its turn on a GPU"
          description: >-
            Its elastic container {{ $labels.container }} has waited for minutes on {{ $labels.node }} card {{ $labels.gpu }}.
            Elastic pods that hold the card:
            {{- range printf "group by (namespace, pod) (gpupool_container_holding{uuid=%q} == 1)" $labels.uuid | query | sortByLabel "pod" }}
            {{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }} none{{ end }}.
            `gpupool status` says why they are not parked. If this is common, lower placement.oversubscriptionRatio.

      # Pods wait for room, every guaranteed figure has some left, and in cards that is enough for the mean pending pod.
      - alert: GpupoolGuaranteeUnmet
        expr: |
          group by (namespace, quota) (
            gpupool_quota_cards{figure="guarantee"} or gpupool_quota_memory_bytes{figure="guarantee"}
            or gpupool_quota_compute_ratio{figure="guarantee"}
          )
          and on (namespace) gpupool_pending_pods{reason=~"Insufficient.+|NoFreeCard|TooManyTenants|Cards.+|ContainersDoNotFitTogether|GangDoesNotFit|WaitingForVictims"}
          unless on (namespace, quota)
            gpupool_quota_memory_bytes{figure="used"} >= ignoring (figure) gpupool_quota_memory_bytes{figure="guarantee"}
          unless on (namespace, quota)
            gpupool_quota_compute_ratio{figure="used"} >= ignoring (figure) gpupool_quota_compute_ratio{figure="guarantee"}
          unless on (namespace, quota)
            max by (namespace, quota) (gpupool_quota_cards{figure="guarantee"} - ignoring (figure) gpupool_quota_cards{figure="used"}) + 0.001
            < on (namespace) group_left ()
            max by (namespace) (gpupool_pending_cards) / sum by (namespace) (max by (namespace, reason) (gpupool_pending_pods))
        for: 5m  # guaranteeMinutes
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }} waits for GPUs while under its guarantee"
          description: >-
            It holds less than the GpuQuota {{ $labels.quota }} guarantees, and its pods find no room.
            `gpupool why` on one of them says what keeps the room from being taken back.

      - alert: GpupoolPodPending
        expr: |
          time() - min by (namespace, pod, reason) (gpupool_pending_pod_since_timestamp_seconds)
          > 60 * 30  # pendingMinutes
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} is waiting for a GPU"
          description: >-
            It has waited {{ $value | humanizeDuration }}: {{ $labels.reason }}.
            `kubectl -n {{ $labels.namespace }} describe pod {{ $labels.pod }}` says what would fit.

      - alert: GpupoolRemoteCardsUnreachable
        expr: max by (namespace, pod) (gpupool_remote_link{state="unreachable"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} cannot reach its cards on another node"
          description: Its CUDA calls fail, while the cards stay booked. Run `gpupool doctor --cluster`.

      # A vanished target has no `up`. The controller knows which nodes should report, and forgets one that is
      # deleted. With no controller, any node that reported in the last hour should.
      - alert: GpupoolAgentDown
        expr: |
          (
            group by (node) (gpupool_node_cards > 0)
            or (group by (node) (last_over_time(gpupool_card_healthy[1h])) unless on () gpupool_leader == 1)
          ) unless on (node) gpupool_card_healthy
            unless on (node) gpupool_node_stage{stage=~"Upgrade|Driver|Toolkit"}
          or group by (node) (max by (node) (up{job="gpupool-agent"}) == 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The gpupool agent on {{ $labels.node }} does not report"
          description: >-
            While it is down, the node takes no GPU pods, and those that run keep their limits. Last seen there:
            {{- range printf "group by (gpu, namespace, pod) (last_over_time(gpupool_container_info{node=%q}[1h]))" $labels.node | query | sortByLabel "pod" }}
            {{ .Labels.namespace }}/{{ .Labels.pod }} (card {{ .Labels.gpu }}){{ else }} no GPU pod in the last hour{{ end }}.
            Run `gpupool doctor --cluster`.

      - alert: GpupoolNodeBringUpFailed
        expr: group by (node, stage) (gpupool_node_stage_failed)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has failed at the stage {{ $labels.stage }}"
          description: "Run `kubectl get gpunode {{ $labels.node }}` or `kubectl get gpupool` for the cause."

      - alert: GpupoolUpgradeStopped
        expr: max(gpupool_upgrade_stopped) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The driver's upgrade cannot go on
          description: Run `kubectl get gpupool` for the cause. Mend that node, or set the version back.

      - alert: GpupoolControllerDown
        expr: absent(gpupool_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No gpupool controller reports that it leads
          description: >-
            While it is down, new GPU pods are refused or wait, and GpupoolPodPending is blind.
            Look at the Deployment gpupool-controller, and at Prometheus's targets.
