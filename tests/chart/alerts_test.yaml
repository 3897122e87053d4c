# For `promtool test rules`.
rule_files: [../../charts/gpupool/files/alerts.yaml]
tests:
  - name: A bad card is one alert, however many jobs scrape it
    input_series:
      - {series: 'gpupool_card_healthy{job="a", node="n1", gpu="0", uuid="U0", model="T4"}', values: 1x4 0x9 1x9}
      - {series: 'gpupool_card_healthy{job="b", node="n1", gpu="0", uuid="U0", model="T4"}', values: 1x4 0x9 1x9}
      - {series: 'gpupool_card_healthy{job="a", node="n1", gpu="1", uuid="U1", model="T4"}', values: 1x25}
      - {series: 'gpupool_card_unhealthy_info{uuid="U0", reason="Xid 79"}', values: _x5 1x9}
      - {series: 'gpupool_container_info{job="a", uuid="U0", namespace="ml", pod="train"}', values: 1x25}
      - {series: 'gpupool_container_info{job="b", uuid="U0", namespace="ml", pod="train"}', values: 1x25}
      - {series: 'gpupool_container_info{job="a", uuid="U0", namespace="web", pod="api"}', values: 1x25}
      - {series: 'gpupool_container_info{job="a", uuid="U1", namespace="web", pod="other"}', values: 1x25}
    alert_rule_test:
      - {eval_time: 5m, alertname: GpupoolCardUnhealthy}
      - eval_time: 7m
        alertname: GpupoolCardUnhealthy
        exp_alerts:
          - exp_labels: {severity: critical, node: n1, gpu: "0", uuid: U0, model: T4}
            exp_annotations:
              summary: n1 card 0 is out of service
              description: "T4 U0 takes no new pods: Xid 79. Pods on it: web/api ml/train. Run `gpupool doctor --cluster`."
      - {eval_time: 16m, alertname: GpupoolCardUnhealthy}

  - name: Unaccounted use alerts with only one figure known, but not for a display server or a moment
    input_series:
      - series: gpupool_unaccounted_compute_used_ratio{node="n1", gpu="0", uuid="U0", model="T4", cause="privileged-pod", owner="ops/debug"}
        values: 0.5x9
      - {series: 'gpupool_unaccounted_memory_used_bytes{uuid="U0", cause="host-graphics", owner="Xorg"}', values: 9x9}
      - {series: 'gpupool_unaccounted_memory_used_bytes{uuid="U0", cause="host-process", owner="ls"}', values: _x4 9 stale}
    alert_rule_test:
      - eval_time: 4m
        alertname: GpupoolUnaccountedUse
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, gpu: "0", uuid: U0, model: T4, cause: privileged-pod, owner: ops/debug}
            exp_annotations:
              summary: ops/debug uses n1 card 0 without a Grant
              description: >-
                ops/debug (privileged-pod) uses T4 U0, and no limit holds it. Pods granted that card: none.
                Stop it, or run it in a pod that asks for a GPU.

  - name: Idleness lasts through an agent's restart, and ends with one burst or with the figure
    input_series:
      - series: gpupool_container_compute_used_ratio{instance="old", node="n1", gpu="0", uuid="U0", model="T4", namespace="ml", pod="notebook", container="main"}
        values: 0x120 stale
      - series: gpupool_container_compute_used_ratio{instance="new", node="n1", gpu="0", uuid="U0", model="T4", namespace="ml", pod="notebook", container="main"}
        values: _x123 0x200
      - {series: 'gpupool_container_compute_used_ratio{pod="bursty"}', values: 0x100 0.3 0x200}
      - {series: 'gpupool_container_compute_used_ratio{pod="unknown"}', values: 0x100 stale}
      - {series: 'gpupool_container_compute_used_ratio{pod="released"}', values: 0x300}
      - {series: 'gpupool_container_holding{pod="released"}', values: 1x10 0x290}
    alert_rule_test:
      - {eval_time: 3h59m, alertname: GpupoolShareIdle}
      - eval_time: 4h1m
        alertname: GpupoolShareIdle
        exp_alerts:
          - exp_labels: {severity: info, node: n1, gpu: "0", uuid: U0, model: T4, namespace: ml, pod: notebook, container: main}
            exp_annotations:
              summary: ml/notebook holds a GPU that it does not use
              description: >-
                Its container main has used under 1% of n1 card 0 (T4 U0) for hours.
                Stop it, or see what `gpupool report` suggests.

  - name: A long wait for a turn names who holds the card, and short ones do not add up
    input_series:
      - series: gpupool_container_state{state="waiting", node="n1", gpu="0", uuid="U0", model="T4", namespace="ml", pod="cy", container="main"}
        values: 0 1x5 0x5
      - {series: 'gpupool_container_state{state="waiting", pod="brief"}', values: 1 1 1 0 1 1 1 0}
      - {series: 'gpupool_container_state{state="parked", pod="bo"}', values: 1x9}
      - {series: 'gpupool_container_holding{uuid="U0", namespace="ml", pod="ada"}', values: 1x9}
      - {series: 'gpupool_container_holding{uuid="U0", namespace="ml", pod="bo"}', values: 0x9}
    alert_rule_test:
      - {eval_time: 4m, alertname: GpupoolTenantWaiting}
      - eval_time: 6m
        alertname: GpupoolTenantWaiting
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, gpu: "0", uuid: U0, model: T4, namespace: ml, pod: cy, container: main}
            exp_annotations:
              summary: ml/cy is waiting for its turn on a GPU
              description: >-
                Its elastic container main has waited for minutes on n1 card 0. Elastic pods that hold the card: ml/ada.
                `gpupool status` says why they are not parked. If this is common, lower placement.oversubscriptionRatio.
      - {eval_time: 8m, alertname: GpupoolTenantWaiting}

  - name: Only a namespace whose guarantee would cover its pod is owed room
    input_series:
      - {series: 'gpupool_quota_cards{namespace="owed", quota="q", figure="guarantee"}', values: 2x9}
      - {series: 'gpupool_quota_cards{namespace="owed", quota="q", figure="used"}', values: 1x9}
      - {series: 'gpupool_quota_memory_bytes{namespace="owed", quota="q", figure="used"}', values: 9x9}
      - {series: 'gpupool_pending_pods{namespace="owed", reason="NoFreeCard"}', values: 3x9}
      - {series: 'gpupool_pending_cards{namespace="owed"}', values: 3x9}
      - {series: 'gpupool_quota_cards{namespace="greedy", quota="q", figure="guarantee"}', values: 2x9}
      - {series: 'gpupool_quota_cards{namespace="greedy", quota="q", figure="used"}', values: 1x9}
      - {series: 'gpupool_pending_pods{namespace="greedy", reason="NoFreeCard"}', values: 1x9}
      - {series: 'gpupool_pending_cards{namespace="greedy"}', values: 2x9}
      - {series: 'gpupool_quota_memory_bytes{namespace="full", quota="q", figure="guarantee"}', values: 8x9}
      - {series: 'gpupool_quota_memory_bytes{namespace="full", quota="q", figure="used"}', values: 8x9}
      - {series: 'gpupool_pending_pods{namespace="full", reason="InsufficientMemory"}', values: 1x9}
      - {series: 'gpupool_quota_cards{namespace="early", quota="q", figure="guarantee"}', values: 2x9}
      - {series: 'gpupool_pending_pods{namespace="early", reason="GangIncomplete"}', values: 1x9}
      - {series: 'gpupool_quota_cards{namespace="unpromised", quota="q", figure="ceiling"}', values: 2x9}
      - {series: 'gpupool_pending_pods{namespace="unpromised", reason="NoFreeCard"}', values: 1x9}
    alert_rule_test:
      - {eval_time: 4m, alertname: GpupoolGuaranteeUnmet}
      - eval_time: 6m
        alertname: GpupoolGuaranteeUnmet
        exp_alerts:
          - exp_labels: {severity: warning, namespace: owed, quota: q}
            exp_annotations:
              summary: owed waits for GPUs while under its guarantee
              description: >-
                It holds less than the GpuQuota q guarantees, and its pods find no room.
                `gpupool why` on one of them says what keeps the room from being taken back.

  - name: A pod's wait counts from its own start, not from the first scrape
    input_series:
      - series: gpupool_pending_pod_since_timestamp_seconds{namespace="ml", pod="big", reason="InsufficientMemory"}
        values: _x25 0x10 stale
    alert_rule_test:
      - {eval_time: 29m, alertname: GpupoolPodPending}
      - eval_time: 31m
        alertname: GpupoolPodPending
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, pod: big, reason: InsufficientMemory}
            exp_annotations:
              summary: ml/big is waiting for a GPU
              description: "It has waited 31m 0s: InsufficientMemory. `kubectl -n ml describe pod big` says what would fit."
      - {eval_time: 37m, alertname: GpupoolPodPending}

  - name: A link that stays lost alerts, and one that comes back does not
    input_series:
      - {series: 'gpupool_remote_link{namespace="ml", pod="cut", state="unreachable"}', values: 1x5}
      - {series: 'gpupool_remote_link{namespace="ml", pod="blip", state="unreachable"}', values: 0 0 1 0 0 0}
    alert_rule_test:
      - eval_time: 3m
        alertname: GpupoolRemoteCardsUnreachable
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, pod: cut}
            exp_annotations:
              summary: ml/cut cannot reach its cards on another node
              description: Its CUDA calls fail, while the cards stay booked. Run `gpupool doctor --cluster`.

  - name: A failing target and a vanished one alert, but not a deleted node or a restart
    input_series:
      - {series: gpupool_leader, values: 1x200}
      - {series: 'up{job="gpupool-agent", node="failing"}', values: 0x200}
      - {series: 'gpupool_node_cards{node="vanished"}', values: 2x200}
      - {series: 'gpupool_card_healthy{node="vanished"}', values: 1x9 stale}
      - {series: 'gpupool_container_info{node="vanished", gpu="1", namespace="ml", pod="train"}', values: 1x9 stale}
      - {series: 'gpupool_node_cards{node="deleted"}', values: 2x11 stale}
      - {series: 'gpupool_card_healthy{node="deleted"}', values: 1x9 stale}
      - {series: 'gpupool_node_cards{node="restarted"}', values: 2x200}
      - {series: 'gpupool_card_healthy{node="restarted"}', values: 1x13 stale _ _ 1x200}
      - {series: 'gpupool_node_cards{node="cpu-only"}', values: 0x200}
    alert_rule_test:
      - {eval_time: 16m, alertname: GpupoolControllerDown}
      - eval_time: 16m
        alertname: GpupoolAgentDown
        exp_alerts:
          - exp_labels: {severity: critical, node: failing}
            exp_annotations:
              summary: The gpupool agent on failing does not report
              description: >-
                While it is down, the node takes no GPU pods, and those that run keep their limits.
                Last seen there: no GPU pod in the last hour. Run `gpupool doctor --cluster`.
          - &vanished
            exp_labels: {severity: critical, node: vanished}
            exp_annotations:
              summary: The gpupool agent on vanished does not report
              description: >-
                While it is down, the node takes no GPU pods, and those that run keep their limits.
                Last seen there: ml/train (card 1). Run `gpupool doctor --cluster`.
    promql_expr_test:
      - expr: count(ALERTS{node="vanished", alertstate="firing"})
        eval_time: 3h
        exp_samples: [{labels: "{}", value: 1}]

  - name: With no leader, that alerts, and a vanished agent still does
    input_series:
      - {series: gpupool_leader, values: 0x20}
      - {series: 'gpupool_card_healthy{node="vanished"}', values: 1x9 stale}
      - {series: 'gpupool_container_info{node="vanished", gpu="1", namespace="ml", pod="train"}', values: 1x9 stale}
    alert_rule_test:
      - {eval_time: 16m, alertname: GpupoolAgentDown, exp_alerts: [*vanished]}
      - eval_time: 6m
        alertname: GpupoolControllerDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No gpupool controller reports that it leads
              description: >-
                While it is down, new GPU pods are refused or wait, and GpupoolPodPending is blind.
                Look at the Deployment gpupool-controller, and at Prometheus's targets.

  - name: A failed node is one alert as its reason changes, and an agent that left for an upgrade is none
    input_series:
      - {series: 'gpupool_node_stage_failed{node="n1", stage="Driver", reason="Crashed"}', values: 1x3 stale}
      - {series: 'gpupool_node_stage_failed{node="n1", stage="Driver", reason="CannotStart"}', values: _x4 1x20}
      - {series: 'gpupool_node_stage{node="n1", stage="Driver"}', values: 1x20}
      - {series: 'gpupool_node_cards{node="n1"}', values: 1x20}
      - {series: gpupool_upgrade_stopped, values: 1x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: GpupoolNodeBringUpFailed}
      - eval_time: 6m
        alertname: GpupoolNodeBringUpFailed
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, stage: Driver}
            exp_annotations:
              summary: n1 has failed at the stage Driver
              description: Run `kubectl get gpunode n1` or `kubectl get gpupool` for the cause.
      - {eval_time: 16m, alertname: GpupoolAgentDown}
      - eval_time: 16m
        alertname: GpupoolUpgradeStopped
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The driver's upgrade cannot go on
              description: Run `kubectl get gpupool` for the cause. Mend that node, or set the version back.
