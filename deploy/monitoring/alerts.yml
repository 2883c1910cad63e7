# Prometheus alerts for Ember. The scrape job's name must contain "emberps".
groups:
  - name: emberps
    rules:
      - alert: EmberServerDown
        expr: up{job=~".*emberps.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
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
      - alert: EmberJournalNearlyFull
        expr: emberps_journal_bytes / emberps_journal_capacity_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Write-back on {{ $labels.instance }} is too slow for the pushes."}
      - alert: EmberServerBusy
        expr: >-
          sum by (instance) (rate(emberps_requests_total{code="UNAVAILABLE"}[5m]))
          / sum by (instance) (rate(emberps_requests_total[5m])) > 0.1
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
