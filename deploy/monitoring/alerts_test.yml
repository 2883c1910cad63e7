# For `promtool test rules`: each alert fires for the series that is in trouble, and not for the one beside it.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="emberps",instance="a"}', values: 1 0x20}
      - {series: 'up{job="emberps",instance="b"}', values: 1x21}
      - {series: 'up{job="other",instance="c"}', values: 0x21}
    alert_rule_test:
      - alertname: EmberServerDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: "emberps", instance: "a"}
            exp_annotations: {summary: "a does not answer."}
  # In a cluster's shared job: a has died, b never started, and c is another program's pod at a's old address.
  - interval: 1m
    input_series:
      - {series: 'up{job="pods",instance="a",pod="a"}', values: 1 0x120}
      - {series: 'emberps_ready{job="pods",instance="a",pod="a"}', values: 1 stale}
      - {series: 'up{job="pods",instance="b",app_kubernetes_io_name="emberps"}', values: 0x121}
      - {series: 'up{job="pods",instance="a",pod="c"}', values: 0x121}
    alert_rule_test:
      - alertname: EmberServerDown
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: critical, job: "pods", instance: "a", pod: "a"}
            exp_annotations: {summary: "a does not answer."}
          - exp_labels: {severity: critical, job: "pods", instance: "b", app_kubernetes_io_name: "emberps"}
            exp_annotations: {summary: "b does not answer."}
  # Both pods lose their addresses, and ps-server-1 gets a new one.
  - interval: 1m
    input_series:
      - {series: 'up{instance="a",namespace="ml",pod="ps-server-0"}', values: 1 stale}
      - {series: 'emberps_ready{instance="a",namespace="ml",pod="ps-server-0"}', values: 1 stale}
      - {series: 'up{instance="b",namespace="ml",pod="ps-server-1"}', values: 1 stale}
      - {series: 'emberps_ready{instance="b",namespace="ml",pod="ps-server-1"}', values: 1 stale}
      - {series: 'up{instance="c",namespace="ml",pod="ps-server-1"}', values: _ _ 1x20}
    alert_rule_test:
      - alertname: EmberServerGone
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "ml", pod: "ps-server-0"}
            exp_annotations: {summary: "The pod ml/ps-server-0 is gone, or has no address."}
  - interval: 1m
    input_series:
      - {series: 'emberps_store_damaged_files{instance="a"}', values: 0x19 1}
      - {series: 'emberps_store_damaged_files{instance="b"}', values: 0x20}
    alert_rule_test:
      - alertname: EmberStoreDamaged
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: "a"}
            exp_annotations: {summary: "a has damaged files, which ps_ctl status names."}
  - interval: 1m
    input_series:
      - {series: 'emberps_table_expiry_backlog_seconds{instance="a",table="late"}', values: 3600+60x21}
      - {series: 'emberps_table_expiry_backlog_seconds{instance="a",table="steady"}', values: 60x21}
      - {series: 'emberps_table_expiry_backlog_seconds{instance="a",table="restarted"}', values: 0x15 9000x5}
    alert_rule_test:
      - alertname: EmberExpiryBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a", table: "late"}
            exp_annotations: {summary: "Expiry of late on a is over an hour behind."}
  - interval: 1m
    input_series:
      - {series: 'emberps_ready{instance="a"}', values: 0x21}
      - {series: 'emberps_ready{instance="b"}', values: 1x10 0x10}
    alert_rule_test:
      - alertname: EmberServerNotReady
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a"}
            exp_annotations: {summary: "a is still recovering, restoring or copying."}
  - interval: 1m
    input_series:
      - {series: 'emberps_write_back_failing{instance="a"}', values: 1x21}
      - {series: 'emberps_write_back_failing{instance="b"}', values: 0x21}
    alert_rule_test:
      - alertname: EmberWriteBackFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: "a"}
            exp_annotations: {summary: "a cannot write rows back. Check its disk."}
  - interval: 1m
    input_series:
      - {series: 'emberps_journal_bytes{instance="a"}', values: 95x21}
      - {series: 'emberps_journal_bytes{instance="b"}', values: 60x21}
      - {series: 'emberps_journal_capacity_bytes{instance="a"}', values: 100x21}
      - {series: 'emberps_journal_capacity_bytes{instance="b"}', values: 100x21}
    alert_rule_test:
      - alertname: EmberJournalNearlyFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a"}
            exp_annotations: {summary: "Write-back on a is too slow for the pushes."}
  - interval: 1m
    input_series:
      - {series: 'emberps_requests_total{instance="a",code="OK"}', values: 0+100x21}
      - {series: 'emberps_requests_total{instance="a",code="UNAVAILABLE"}', values: 0+20x21}
      - {series: 'emberps_requests_total{instance="b",code="OK"}', values: 0+100x21}
      - {series: 'emberps_requests_total{instance="b",code="UNAVAILABLE"}', values: 0+5x21}
    alert_rule_test:
      - alertname: EmberServerBusy
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a"}
            exp_annotations: {summary: "a puts off more than a tenth of its requests."}
  - interval: 1m
    input_series:
      - {series: 'emberps_follower_lag_seconds{instance="a"}', values: 0+60x21}
      - {series: 'emberps_follower_lag_seconds{instance="b"}', values: 1x21}
    alert_rule_test:
      - alertname: EmberFollowerBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a"}
            exp_annotations: {summary: "a serves rows that are over a minute old."}
  - interval: 1m
    input_series:
      - {series: 'emberps_job_waiting_for_rank{instance="a",training_job="stuck",rank="3"}', values: 1x21}
      - {series: 'emberps_job_step{instance="a",training_job="stuck"}', values: 7x21}
      - {series: 'emberps_job_waiting_for_rank{instance="a",training_job="moving",rank="1"}', values: 1x21}
      - {series: 'emberps_job_step{instance="a",training_job="moving"}', values: 0+9x21}
    alert_rule_test:
      - alertname: EmberSyncStepStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, training_job: "stuck", rank: "3"}
            exp_annotations: {summary: "Job stuck is waiting for rank 3."}
  - interval: 1m
    input_series:
      - {series: 'emberps_requests_total{instance="a",method="Write",code="UNAVAILABLE"}', values: 0+20x21}
      - {series: 'emberps_requests_total{instance="a",method="Replicate",code="OK"}', values: 0+1000x21}
      - {series: 'emberps_requests_total{instance="b",method="Write",code="OK"}', values: 0+20x21}
      - {series: 'emberps_requests_total{instance="b",method="Replicate",code="UNAVAILABLE"}', values: 0+20x21}
    alert_rule_test:
      - alertname: EmberServerBusy
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a"}
            exp_annotations: {summary: "a puts off more than a tenth of its requests."}
  # Both shards lose their primaries, and only d takes over. Another cluster has a shard of the same name.
  - interval: 1m
    input_series:
      - {series: 'emberps_member_primary{instance="a",ember_cluster="x",shard="0/2"}', values: 1 stale}
      - {series: 'emberps_member_primary{instance="b",ember_cluster="x",shard="0/2"}', values: 0x21}
      - {series: 'emberps_member_primary{instance="c",ember_cluster="x",shard="1/2"}', values: 1 stale}
      - {series: 'emberps_member_primary{instance="d",ember_cluster="x",shard="1/2"}', values: 0 0 1x19}
      - {series: 'emberps_member_primary{instance="e",ember_cluster="y",shard="0/2"}', values: 1x21}
    alert_rule_test:
      - alertname: EmberShardWithoutPrimary
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, ember_cluster: "x", shard: "0/2"}
            exp_annotations: {summary: "Shard 0/2 of x has no primary that takes calls."}
  - interval: 1m
    input_series:
      - {series: 'emberps_shard_copies{instance="a",ember_cluster="x",shard="0/2"}', values: 2 1x20}
      - {series: 'emberps_shard_min_copies{instance="a",ember_cluster="x",shard="0/2"}', values: 2x21}
      - {series: 'emberps_shard_copies{instance="b",ember_cluster="x",shard="1/2"}', values: 2x21}
      - {series: 'emberps_shard_min_copies{instance="b",ember_cluster="x",shard="1/2"}', values: 2x21}
    alert_rule_test:
      - alertname: EmberShardTooFewCopies
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, ember_cluster: "x", shard: "0/2"}
            exp_annotations: {summary: "Changes to shard 0/2 of x wait for a standby."}
  # A standby is lost, never starts, or never gets in sync. The cluster "lone" has none by choice.
  - interval: 1m
    input_series:
      - {series: 'emberps_shard_copies{instance="a",ember_cluster="lost",shard="0/1"}', values: 2 stale}
      - {series: 'emberps_shard_copies{instance="b",ember_cluster="lost",shard="0/1"}', values: _ 1x20}
      - {series: 'emberps_shard_copies{instance="c",ember_cluster="pending",shard="0/2"}', values: 1x21}
      - {series: 'emberps_shard_copies{instance="d",ember_cluster="pending",shard="1/2"}', values: 2x21}
      - {series: 'emberps_shard_copies{instance="e",ember_cluster="slow",shard="0/1"}', values: 1x21}
      - {series: 'emberps_member_primary{instance="e",ember_cluster="slow",shard="0/1"}', values: 1x21}
      - {series: 'emberps_member_primary{instance="f",ember_cluster="slow",shard="0/1"}', values: 0x21}
      - {series: 'emberps_shard_copies{instance="g",ember_cluster="lone",shard="0/1"}', values: 1x21}
      - {series: 'emberps_member_primary{instance="g",ember_cluster="lone",shard="0/1"}', values: 1x21}
    alert_rule_test:
      - alertname: EmberShardSingleCopy
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, ember_cluster: "lost", shard: "0/1"}
            exp_annotations: {summary: "Shard 0/1 of lost has no standby that is in sync."}
          - exp_labels: {severity: warning, ember_cluster: "pending", shard: "0/2"}
            exp_annotations: {summary: "Shard 0/2 of pending has no standby that is in sync."}
          - exp_labels: {severity: warning, ember_cluster: "slow", shard: "0/1"}
            exp_annotations: {summary: "Shard 0/1 of slow has no standby that is in sync."}
  # Shard 0 keeps failing over, and its members change. Shard 1 has a rolling update, and e is cut off in an old term.
  - interval: 1m
    input_series:
      - {series: 'emberps_shard_term{instance="a",ember_cluster="x",shard="0/2"}', values: 1+1x3 stale}
      - {series: 'emberps_shard_term{instance="b",ember_cluster="x",shard="0/2"}', values: _x4 5 6 7x15}
      - {series: 'emberps_shard_term{instance="d",ember_cluster="x",shard="1/2"}', values: 40 41 42x19}
      - {series: 'emberps_shard_term{instance="e",ember_cluster="x",shard="1/2"}', values: 3x21}
    alert_rule_test:
      - alertname: EmberFrequentFailovers
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, ember_cluster: "x", shard: "0/2"}
            exp_annotations: {summary: "Shard 0/2 of x has had over 5 terms in an hour."}
  - interval: 1m
    input_series:
      - {series: 'emberps_etcd_failing{instance="a",ember_cluster="x",shard="0/1"}', values: 1x21}
      - {series: 'emberps_etcd_failing{instance="b",ember_cluster="x",shard="0/1"}', values: 0x19 1}
    alert_rule_test:
      - alertname: EmberEtcdFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a", ember_cluster: "x", shard: "0/1"}
            exp_annotations: {summary: "a cannot use etcd, which a failover needs."}
  - interval: 1m
    input_series:
      - {series: 'emberps_member_failing{instance="a",ember_cluster="x",shard="0/1"}', values: 1x21}
      - {series: 'emberps_member_failing{instance="b",ember_cluster="x",shard="0/1"}', values: 0x17 1x3}
    alert_rule_test:
      - alertname: EmberMemberFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a", ember_cluster: "x", shard: "0/1"}
            exp_annotations: {summary: "a cannot do its part in its shard. ps_ctl status says why."}
