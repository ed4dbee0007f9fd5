# Prometheus alerts for weftd, scraped as the job "weft". docs/admins/monitoring.md lists the metrics.
groups:
  - name: weft
    rules:
      - alert: WeftDown
        expr: up{job="weft"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "weftd on {{ $labels.instance }} doesn't answer"
      - alert: WeftDeviceUnusable
        expr: weft_device_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.place }} on {{ $labels.instance }} is unusable; `weft status` says why"
      - alert: WeftWorkersKeepDying
        expr: increase(weft_workers_replaced_total[15m]) > 10
        labels: {severity: warning}
        annotations:
          summary: "The workers of {{ $labels.tenant }} keep dying; its failed jobs give the cause"
      - alert: WeftJobsStuck
        expr: >-
          weft_jobs{state="queued"} > 0
          unless on (instance, tenant) increase(weft_device_seconds_total[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} has jobs queued and runs none; `weft jobs` says what they wait for"
      - alert: WeftQuotaNearlyUsed
        expr: weft_quota_use / weft_quota_limit > 0.9
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.tenant }} uses over 90% of its {{ $labels.quota }} quota"
      - alert: WeftDeviceTakenFromOutside
        expr: weft_device_memory_bytes{user="outside"} / ignoring (user) weft_device_capacity_bytes > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Programs outside Weft hold over half of {{ $labels.place }} on {{ $labels.instance }}"
