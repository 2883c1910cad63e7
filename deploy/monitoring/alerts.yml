# Prometheus alerts for Ember.
groups:
  - name: emberps
    rules:
      - alert: EmberServerDown
        # A scrape job may be shared with other programs. A server is known by the job's name, by the chart's label,
        # or by the metrics that the target has had.
        expr: >-
          up{job=~".*emberps.*"} == 0
          or up{app_kubernetes_io_name="emberps"} == 0
          or (up == 0 and last_over_time(emberps_ready[1d]))
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: EmberServerGone
        # A pod without an address is no target, so it has no `up` that could be 0.
        expr: count by (namespace, pod) (last_over_time(emberps_ready{pod!=""}[1h])) unless on (namespace, pod) up
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The pod {{ $labels.namespace }}/{{ $labels.pod }} is gone, or has no address."}
      - alert: EmberServerNotReady
        expr: emberps_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is still recovering, restoring or copying."}
      - alert: EmberWriteBackFailing
        expr: emberps_write_back_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot write rows back. Check its disk."}
      - alert: EmberStoreDamaged
        expr: emberps_store_damaged_files > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has damaged files, which ps_ctl status names."}
      - alert: EmberExpiryBehind
        expr: emberps_table_expiry_backlog_seconds > 3600
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Expiry of {{ $labels.table }} on {{ $labels.instance }} is over an hour behind."}
      - alert: EmberJournalNearlyFull
        expr: emberps_journal_bytes / emberps_journal_capacity_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Write-back on {{ $labels.instance }} is too slow for the pushes."}
      - alert: EmberServerBusy
        # The calls of a primary's standbys would outnumber those of its workers.
        expr: >-
          sum by (instance) (rate(emberps_requests_total{method!="Replicate", code="UNAVAILABLE"}[5m]))
          / sum by (instance) (rate(emberps_requests_total{method!="Replicate"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} puts off more than a tenth of its requests."}
      - alert: EmberFollowerBehind
        expr: emberps_follower_lag_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} serves rows that are over a minute old."}
      - alert: EmberSyncStepStuck
        expr: >-
          max by (training_job, rank) (
            emberps_job_waiting_for_rank and on (instance, training_job) changes(emberps_job_step[5m]) == 0
          )
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Job {{ $labels.training_job }} is waiting for rank {{ $labels.rank }}."}
  - name: emberps-failover
    rules:
      - alert: EmberShardWithoutPrimary
        expr: max by (ember_cluster, shard) (emberps_member_primary) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Shard {{ $labels.shard }} of {{ $labels.ember_cluster }} has no primary that takes calls."}
      - alert: EmberShardTooFewCopies
        expr: max by (ember_cluster, shard) (emberps_shard_min_copies - emberps_shard_copies) > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Changes to shard {{ $labels.shard }} of {{ $labels.ember_cluster }} wait for a standby."}
      - alert: EmberShardSingleCopy
        # A cluster may have no standbys by choice. It is meant to have some if any of its shards has a second member,
        # or has had a second copy within a day.
        expr: >-
          max by (ember_cluster, shard) (emberps_shard_copies) == 1
          and on (ember_cluster) (
            count by (ember_cluster, shard) (emberps_member_primary) > 1 or max_over_time(emberps_shard_copies[1d]) > 1
          )
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Shard {{ $labels.shard }} of {{ $labels.ember_cluster }} has no standby that is in sync."}
      - alert: EmberFrequentFailovers
        # Terms outlive the members' restarts, which their counters do not. A rolling update takes up to one per member.
        expr: >-
          max by (ember_cluster, shard) (emberps_shard_term)
          - min_over_time((max by (ember_cluster, shard) (emberps_shard_term))[1h:1m]) > 5
        labels: {severity: warning}
        annotations: {summary: "Shard {{ $labels.shard }} of {{ $labels.ember_cluster }} has had over 5 terms in an hour."}
      - alert: EmberEtcdFailing
        expr: emberps_etcd_failing == 1
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot use etcd, which a failover needs."}
      - alert: EmberMemberFailing
        expr: emberps_member_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot do its part in its shard. ps_ctl status says why."}
