groups:
  - name: traind
    rules:
      - alert: TraindDown
        expr: up{job="traind"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is down, or refuses the token"

      # The count also falls, as jobs are deleted, so it is not read as a counter.
      - alert: TraindJobFailed
        expr: traind_jobs{state="failed"} - min_over_time(traind_jobs{state="failed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A job failed on {{ $labels.instance }}; see /v1/jobs?state=failed"

      - alert: TraindQueueStuck
        expr: traind_jobs{state="queued"} > 0 and on (job, instance) traind_threads_in_use == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Jobs wait on {{ $labels.instance }} while no thread works; see their reason"

      # A job that is shorter than a scrape shows only in the counts by state.
      - alert: TraindNoProgress
        expr: |
          traind_threads_in_use > 0
            unless on (job, instance) changes(traind_job_step[5m]) > 0
            unless on (job, instance) changes(traind_jobs[5m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Jobs hold threads on {{ $labels.instance }}, but none has finished a step"

      # A series begins with its first response, which increase() alone would miss.
      - alert: TraindServerErrors
        expr: |
          sum by (job, instance, status) (
            increase(traind_http_requests_total{status=~"5.."}[15m]) > 0
            or (
              traind_http_requests_total{status=~"5.."}
                unless last_over_time(traind_http_requests_total[15m] offset 15m)
            ) and on (job, instance) up offset 15m == 1
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} answered with status {{ $labels.status }}"
