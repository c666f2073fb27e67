# For `promtool test rules`. Each test lists all that is firing, so it also shows what is not.
rule_files: [../../../deploy/prometheus/rules.yml]
evaluation_interval: 1m
group_eval_order: [chartwise-recording, chartwise-calibration, chartwise-service]
tests:
  - name: one alert for two replicas, which a promotion ends
    interval: 1m
    input_series:
      - &alive {series: 'chartwise_jobs{state="running"}', values: 0x200}
      - {series: 'chartwise_calibration_alarm{instance="a",model="m",version="1"}', values: 0 1x30}
      - {series: 'chartwise_calibration_alarm{instance="b",model="m",version="1"}', values: 0 1x30}
      - {series: 'chartwise_alias{model="m",alias="production",version="1"}', values: 1x5 stale}
      - {series: 'chartwise_predictions_total{model="m",version="1"}', values: 0+9x5 45x30}
    alert_rule_test:
      - eval_time: 1m
        alertname: ChartwiseMiscalibrated
        exp_alerts:
          - exp_labels: {model: m, version: "1", severity: critical}
            exp_annotations:
              summary: The probabilities of m version 1 are no longer true.
              runbook_url: docs/alerts.md#chartwisemiscalibrated
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 0m}
      - {expr: *firing, eval_time: 17m}

  - name: a numeric model that is off warns, unless its outcomes are few
    interval: 1m
    input_series:
      - *alive
      - {series: 'chartwise_alias{model="m",alias="production",version="1"}', values: 1x60}
      - {series: 'chartwise_calibration_bias{model="m",version="1"}', values: -2x39 0.1x20}
      - {series: 'chartwise_calibration_rmse{model="m",version="1"}', values: 4x60}
      - {series: 'chartwise_calibration_interval_coverage{model="m",version="1"}', values: 0.7x39 0.94x20}
      - {series: 'chartwise_calibration_outcomes{model="m",version="1"}', values: 50x19 500x40}
      - {series: 'chartwise_calibration_interval_outcomes{model="m",version="1"}', values: 50x19 500x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 18m}
      - expr: *firing
        eval_time: 38m
        exp_samples:
          - {labels: '{alertname="ChartwisePredictionsBiased"}', value: 1}
          - {labels: '{alertname="ChartwiseIntervalsTooNarrow"}', value: 1}
      - {expr: *firing, eval_time: 45m}

  - name: segments that fire on two replicas are one alert, for the promoted version only
    interval: 1m
    input_series:
      - *alive
      - {series: 'chartwise_alias{model="m",alias="production",version="1"}', values: 1x5}
      - {series: 'chartwise_calibration_segment_alarm{instance="a",model="m",version="1",segment="site",value="east"}', values: 0 1x5}
      - {series: 'chartwise_calibration_segment_alarm{instance="b",model="m",version="1",segment="site",value="east"}', values: 0 1x5}
      - {series: 'chartwise_calibration_segment_alarm{model="m",version="1",segment="site",value="west"}', values: 0x5}
      - {series: 'chartwise_calibration_segment_alarm{model="m",version="2",segment="site",value="west"}', values: 1x5}
    alert_rule_test:
      - eval_time: 1m
        alertname: ChartwiseSegmentMiscalibrated
        exp_alerts:
          - exp_labels: {model: m, version: "1", segment: site, severity: warning}
            exp_annotations:
              summary: The probabilities of m version 1 are no longer true for 1 of the values of site.
              runbook_url: docs/alerts.md#chartwisesegmentmiscalibrated
    promql_expr_test:
      - {expr: *firing, eval_time: 0m}

  - name: a shadow and a version in use warn, and one that an alias merely keeps does not
    interval: 1m
    input_series:
      - *alive
      - {series: 'chartwise_calibration_alarm{model="m",version="1"}', values: 1x30}
      - {series: 'chartwise_calibration_alarm{model="m",version="2"}', values: 1x30}
      - {series: 'chartwise_calibration_alarm{model="m",version="3"}', values: 1x30}
      - {series: 'chartwise_alias{model="m",alias="shadow",version="2"}', values: 1x30}
      - {series: 'chartwise_alias{model="m",alias="previous",version="3"}', values: 1x30}
      - {series: 'chartwise_predictions_total{model="m",version="1"}', values: 0+1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: [{labels: '{alertname="ChartwiseUnpromotedMiscalibrated"}', value: 2}]

  - name: a shadow that fails every row, beside one that works and one that was removed
    interval: 1m
    input_series:
      - *alive
      - {series: 'chartwise_alias{model="bad",alias="shadow",version="2"}', values: 1x30}
      - {series: 'chartwise_shadow_rows_total{model="bad",result="failed"}', values: 1+1x30}
      - {series: 'chartwise_alias{model="good",alias="shadow",version="2"}', values: 1x30}
      - {series: 'chartwise_shadow_rows_total{model="good",result="failed"}', values: 1+1x30}
      - {series: 'chartwise_shadow_rows_total{model="good",result="recorded"}', values: 1+99x30}
      - {series: 'chartwise_shadow_rows_total{model="gone",result="failed"}', values: 1+1x5 6x30}
    promql_expr_test:
      - expr: count by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="ChartwiseShadowFailing",model="bad"}', value: 1}]

  - name: only one class is reported
    interval: 1m
    input_series:
      - *alive
      - {series: 'chartwise_alias{model="m",alias="production",version="1"}', values: 1x90}
      - {series: 'chartwise_calibration_alarm_one_sided{model="m",version="1"}', values: 1x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 70m
        exp_samples: [{labels: '{alertname="ChartwiseOutcomesMissing"}', value: 1}]

  - name: shares count against the version's own, and only on enough rows
    interval: 1m
    input_series:
      - *alive
      - {series: 'chartwise_predictions_total{model="m",version="1"}', values: 0+100x30}
      - {series: 'chartwise_flagged_rows_total{model="m",version="1",signal="fallback"}', values: 0+45x30}
      - {series: 'chartwise_expected_share{model="m",version="1",signal="fallback"}', values: 0.4x30}
      - {series: 'chartwise_flagged_rows_total{model="m",version="1",signal="out_of_support"}', values: 0+20x30}
      - {series: 'chartwise_expected_share{model="m",version="1",signal="out_of_support"}', values: 0.01x30}
      - {series: 'chartwise_projections_total{model="pca",version="1"}', values: 0+100x30}
      - {series: 'chartwise_flagged_rows_total{model="pca",version="1",signal="outlier"}', values: 0+30x30}
      - {series: 'chartwise_expected_share{model="pca",version="1",signal="outlier"}', values: 0.02x30}
      - {series: 'chartwise_projections_total{model="rare",version="1"}', values: 0+1x30}
      - {series: 'chartwise_flagged_rows_total{model="rare",version="1",signal="outlier"}', values: 0+1x30}
      - {series: 'chartwise_expected_share{model="rare",version="1",signal="outlier"}', values: 0.02x30}
    promql_expr_test:
      - expr: count by (alertname, model, signal) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="ChartwiseInputsDrifting",model="m",signal="out_of_support"}', value: 1}
          - {labels: '{alertname="ChartwiseInputsDrifting",model="pca",signal="outlier"}', value: 1}

  - name: a drifting column alerts once for all replicas, and only if it lasts
    interval: 1m
    input_series:
      - *alive
      - {series: 'chartwise_drift_columns{model="m",version="1",instance="a"}', values: 1x30}
      - {series: 'chartwise_drift_columns{model="m",version="1",instance="b"}', values: 1x30}
      - {series: 'chartwise_drift_columns{model="brief",version="1"}', values: 0x20 1x10}
    promql_expr_test:
      - expr: count by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="ChartwiseColumnsDrifting",model="m"}', value: 1}]

  - name: probabilities move to the upper half
    interval: 1m
    input_series:
      - *alive
      - {series: 'chartwise_predictions_total{model="m",version="1"}', values: 0+100x120}
      - {series: 'chartwise_probability_count{model="m",version="1"}', values: 0+100x120}
      - {series: 'chartwise_probability_bucket{model="m",version="1",le="+Inf"}', values: 0+100x120}
      - {series: 'chartwise_probability_bucket{model="m",version="1",le="0.5"}', values: 0+70x30 2110+10x90}
      - {series: 'chartwise_expected_probability_share{model="m",version="1",le="0.5"}', values: 0.7x120}
      - {series: 'chartwise_expected_probability_share{model="m",version="1",le="+Inf"}', values: 1x120}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m}
      - expr: *firing
        eval_time: 90m
        exp_samples: [{labels: '{alertname="ChartwiseProbabilitiesDrifting"}', value: 1}]

  - name: outcomes stop, and gauges are stale only if they are so on every replica
    interval: 1m
    input_series:
      - *alive
      - {series: 'chartwise_alias{model="m",alias="production",version="1"}', values: 1x120}
      - {series: 'chartwise_calibration_alarm_passed_over{model="m",version="1"}', values: 0+5x120}
      - {series: 'chartwise_calibration_alarm_pairs{model="m",version="1"}', values: 900x120}
      - {series: 'chartwise_calibration_age_seconds{instance="a",model="m",version="1"}', values: 0+60x120}
      - {series: 'chartwise_calibration_age_seconds{instance="b",model="m",version="1"}', values: 1x60 60+60x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m}
      - expr: *firing
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="ChartwiseOutcomesMissing"}', value: 1}
          - {labels: '{alertname="ChartwiseGaugesStale"}', value: 1}

  - name: a service in every kind of trouble, beside a worker that is well
    interval: 1m
    input_series:
      - *alive
      - {series: 'chartwise_jobs{instance="a",state="queued"}', values: 0x5 2x30}
      - {series: 'chartwise_database_up{instance="a"}', values: 1x5 0x30}
      - {series: 'chartwise_database_up{instance="worker"}', values: 0x40}
      - {series: chartwise_broken_versions, values: 0x5 1x30}
      - {series: 'chartwise_unrecorded_rows_total{reason="timeout"}', values: 0x5 1+1x30}
      - {series: 'chartwise_unrecorded_rows_total{reason="version_deleted"}', values: 0+1x30}
      - {series: 'chartwise_http_requests_total{instance="a",route="/r",status="200"}', values: 0+50x40}
      - {series: 'chartwise_http_requests_total{instance="a",route="/r",status="503"}', values: 0x5 9+9x30}
      - {series: 'chartwise_http_requests_total{instance="a",route="/r",status="429"}', values: 0x5 1+1x30}
      - {series: 'chartwise_http_requests_total{instance="a",route="/readyz",status="503"}', values: 0+9x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ChartwiseDatabaseDown"}', value: 1}
          - {labels: '{alertname="ChartwiseRecordsLost"}', value: 1}
          - {labels: '{alertname="ChartwiseVersionBroken"}', value: 1}
          - {labels: '{alertname="ChartwiseRequestsFailing"}', value: 1}
          - {labels: '{alertname="ChartwiseOverloaded"}', value: 1}
          - {labels: '{alertname="ChartwiseJobsStuck"}', value: 1}

  - name: a caller reuses ids
    interval: 1m
    input_series:
      - *alive
      - {series: 'chartwise_unrecorded_rows_total{reason="conflict"}', values: 0x5 1+1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m}
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="ChartwiseRecordsLost"}', value: 1}]

  - name: the webhook is down for a quarter of an hour
    interval: 1m
    input_series:
      - *alive
      - {series: chartwise_webhook_oldest_seconds, values: 0+60x15 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m}
      - expr: *firing
        eval_time: 12m
        exp_samples: [{labels: '{alertname="ChartwiseWebhookUndelivered"}', value: 1}]
      - {expr: *firing, eval_time: 18m}

  - name: the last server goes
    interval: 1m
    input_series:
      - {series: 'chartwise_jobs{state="running"}', values: 0x5 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 7m}
      - expr: *firing
        eval_time: 9m
        exp_samples: [{labels: '{alertname="ChartwiseDown"}', value: 1}]
