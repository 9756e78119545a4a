# Alerts for the metrics of Grappe's agents. What a run recovers from by itself is only a warning.
groups:
  - name: grappe
    rules:
      - alert: GrappeStalled
        expr: grappe_step_age_seconds > 600 + 5 * grappe_step_duration_seconds
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} has taken no step for {{ $value | humanizeDuration }}"
      - alert: GrappeVanished
        # The last scrapes of a run that finishes show it at or near its target.
        expr: |
          max by (run) (max_over_time((grappe_target_step * 0.99 - grappe_step > 0)[30m:1m]))
          unless on (run) max by (run) (max_over_time((grappe_step >= grappe_target_step * 0.99)[30m:15s]))
          unless on (run) grappe_step
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} was stopped, has failed or has lost all machines, before its last step"
      - alert: GrappeWaitsForMachines
        expr: grappe_state{state="waiting"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has too few workers to train"
      - alert: GrappeOutage
        expr: max by (run, of) (grappe_outage) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has an outage ({{ $labels.of }}), and holds its state in memory"
      - alert: GrappeLowGoodput
        expr: grappe_goodput_ratio < 0.8
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} spends {{ $value | humanizePercentage }} of its time in steps that it keeps"
      - alert: GrappeFailsOften
        expr: increase(max by (run) (grappe_events_total{kind="failure"})[1h:1m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has had more than five failures in an hour"
      - alert: GrappeWrongNumbers
        expr: increase(max by (run, kind) (grappe_events_total{kind=~"corruption|non_finite|damaged_checkpoint"})[1h:1m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has logged an event of the kind {{ $labels.kind }}"
      - alert: GrappeDeviceQuarantined
        expr: grappe_quarantined_devices > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has faulty devices, which `grappe quarantine` lists"
      - alert: GrappeDeviceThrottled
        expr: grappe_worker_throttled == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }}:{{ $labels.device }} is slowed by heat or by its hardware"
      - alert: GrappeOverPowerBudget
        expr: grappe_power_watts > 1.05 * grappe_power_budget_watts
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} draws {{ $value | humanize }} W, which is above its budget"
