# Every server reports the whole cluster, so these take the largest of their answers and never the sum.
groups:
  - name: handrail
    rules:
      - alert: HandrailNotScraped
        expr: absent(handrail_workers)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No metrics. Check the server, its database and the scraper's key."}
      - alert: HandrailNoWorkers
        expr: max(handrail_workers) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No worker is alive, so no run can progress."}
      - alert: HandrailBacklogIsOld
        expr: max by (queue) (handrail_oldest_pending_run_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A run on {{ $labels.queue }} has waited {{ $value | humanizeDuration }} for a worker."}
      - alert: HandrailWriteInDoubt
        expr: max(handrail_open_requests{kind="in_doubt"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "A person must say whether a write happened. Run: handrail approvals"}
      - alert: HandrailRequestIsOld
        expr: max by (kind) (handrail_oldest_open_request_seconds) > 86400
        labels: {severity: warning}
        annotations: {summary: "A request has waited {{ $value | humanizeDuration }} for a person."}
      - alert: HandrailBreakerOpen
        expr: max by (name) (handrail_breaker_open) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The breaker of {{ $labels.name }} is open."}
      - alert: HandrailRunsFail
        expr: sum by (workflow) (rate(handrail_runs_ended_total{state="failed"}[15m])) / sum by (workflow) (rate(handrail_runs_ended_total[15m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.workflow }} fail."}
      - alert: HandrailToolFails
        expr: sum by (name) (rate(handrail_tool_errors_total[15m])) / sum by (name) (rate(handrail_step_duration_seconds_count[15m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.name }} fail."}
      - alert: HandrailWorkersDie
        expr: max(increase(handrail_takeovers_total[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations: {summary: "Runs keep being taken over from dead workers."}
