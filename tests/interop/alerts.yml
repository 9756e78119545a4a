# For `promtool test rules`.
rule_files: [../../deploy/prometheus-rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'grappe_step{run="lost"}', values: 0+10x10 stale}
      - {series: 'grappe_target_step{run="lost"}', values: 1000x10 stale}
      - {series: 'grappe_step{run="done"}', values: 0+100x10 stale}
      - {series: 'grappe_target_step{run="done"}', values: 1005x10 stale}
      - {series: 'grappe_step{run="stuck"}', values: 5x30}
      - {series: 'grappe_target_step{run="stuck"}', values: 1000x30}
      - {series: 'grappe_step_age_seconds{run="stuck"}', values: 0+60x30}
      - {series: 'grappe_step_duration_seconds{run="stuck"}', values: 2x30}
      - {series: 'grappe_events_total{run="stuck", kind="corruption"}', values: 0x14 1x15}
      - {series: 'grappe_outage{run="stuck", host="a", of="checkpoint"}', values: 0x10 1x20}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 9m
        exp_samples: []
      - expr: count by (alertname, run) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="GrappeVanished", run="lost"}', value: 1}
          - {labels: '{alertname="GrappeStalled", run="stuck"}', value: 1}
          - {labels: '{alertname="GrappeOutage", run="stuck"}', value: 1}
          - {labels: '{alertname="GrappeWrongNumbers", run="stuck"}', value: 1}
