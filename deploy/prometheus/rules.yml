# Every replica reads the calibration gauges from the same database, so they combine with max.
# Counters are each replica's own, and combine with sum.
groups:
  - name: chartwise-recording
    rules:
      - record: route:chartwise_http_requests:rate5m
        expr: sum by (route) (rate(chartwise_http_requests_total[5m]))
      - record: route:chartwise_http_errors:rate5m
        expr: sum by (route) (rate(chartwise_http_requests_total{status=~"5.."}[5m]))
      - record: route:chartwise_http_request_duration_seconds:p99_5m
        expr: >-
          histogram_quantile(0.99,
          sum by (route, le) (rate(chartwise_http_request_duration_seconds_bucket[5m])))
      - record: version:chartwise_calibration_alarm:max
        expr: max by (model, version) (chartwise_calibration_alarm)
      - record: version:chartwise_promoted:max
        expr: max by (model, version) (chartwise_alias{alias="production"})
      - record: version:chartwise_predictions:increase1h
        expr: sum by (model, version) (increase(chartwise_predictions_total[1h]))
      - record: version_signal:chartwise_rows:increase1h
        expr: >-
          label_replace(version:chartwise_predictions:increase1h, "signal", "fallback", "", "")
          or label_replace(
          version:chartwise_predictions:increase1h, "signal", "out_of_support", "", "")
          or label_replace(
          sum by (model, version) (increase(chartwise_projections_total[1h])),
          "signal", "outlier", "", "")
      - record: version_signal:chartwise_flagged_rows:share1h
        expr: >-
          sum by (model, version, signal) (increase(chartwise_flagged_rows_total[1h]))
          / (version_signal:chartwise_rows:increase1h > 0)
      - record: version_le:chartwise_probability_share:gap1h
        expr: >-
          sum by (model, version, le) (increase(chartwise_probability_bucket[1h]))
          / on (model, version) group_left ()
          (sum by (model, version) (increase(chartwise_probability_count[1h])) > 0)
          - max by (model, version, le) (chartwise_expected_probability_share)
      # At least this share of rows would have to change bins to match the validation.
      - record: version:chartwise_probability_moved:share1h
        expr: >-
          max by (model, version) (version_le:chartwise_probability_share:gap1h)
          - min by (model, version) (version_le:chartwise_probability_share:gap1h)

  - name: chartwise-calibration
    rules:
      # The alarm already weighs the evidence, and it stays on, so this needs no `for`.
      - alert: ChartwiseMiscalibrated
        expr: >-
          version:chartwise_calibration_alarm:max == 1
          and on (model, version) version:chartwise_promoted:max
        labels: {severity: critical}
        annotations:
          summary: The probabilities of {{ $labels.model }} version {{ $labels.version }} are no longer true.
          runbook_url: docs/alerts.md#chartwisemiscalibrated
      - alert: ChartwiseUnpromotedMiscalibrated
        expr: >-
          version:chartwise_calibration_alarm:max == 1
          and on (model, version) (
          chartwise_alias{alias="shadow"} or rate(chartwise_predictions_total[5m]) > 0)
          unless on (model, version) version:chartwise_promoted:max
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Version {{ $labels.version }} of {{ $labels.model }} is miscalibrated, and is a shadow or in use beside production.
          runbook_url: docs/alerts.md#chartwiseunpromotedmiscalibrated
      # One alert for a name, as a fault in all rows would fire every value's alarm.
      - alert: ChartwiseSegmentMiscalibrated
        expr: >-
          count by (model, version, segment) (
          max by (model, version, segment, value) (chartwise_calibration_segment_alarm) == 1)
          and on (model, version) version:chartwise_promoted:max
        labels: {severity: warning}
        annotations:
          summary: The probabilities of {{ $labels.model }} version {{ $labels.version }} are no longer true for {{ $value }} of the values of {{ $labels.segment }}.
          runbook_url: docs/alerts.md#chartwisesegmentmiscalibrated
      - alert: ChartwisePredictionsBiased
        expr: >-
          max by (model, version) (abs(chartwise_calibration_bias)
          / (chartwise_calibration_rmse > 0)) > 0.3
          and max by (model, version) (chartwise_calibration_outcomes) >= 200
          and on (model, version) version:chartwise_promoted:max
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The predictions of {{ $labels.model }} version {{ $labels.version }} are too high or too low.
          runbook_url: docs/alerts.md#chartwisepredictionsbiased
      - alert: ChartwiseIntervalsTooNarrow
        expr: >-
          max by (model, version) (chartwise_calibration_interval_coverage) < 0.85
          and max by (model, version) (chartwise_calibration_interval_outcomes) >= 200
          and on (model, version) version:chartwise_promoted:max
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The 95% intervals of {{ $labels.model }} version {{ $labels.version }} hold {{ $value | humanizePercentage }} of the outcomes.
          runbook_url: docs/alerts.md#chartwiseintervalstoonarrow
      - alert: ChartwiseInputsDrifting
        expr: >-
          version_signal:chartwise_flagged_rows:share1h
          > max by (model, version, signal) (chartwise_expected_share) + 0.1
          and version_signal:chartwise_rows:increase1h >= 200
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} version {{ $labels.version }} flags {{ $value | humanizePercentage }} of its rows as {{ $labels.signal }}."
          runbook_url: docs/alerts.md#chartwiseinputsdrifting
      - alert: ChartwiseColumnsDrifting
        expr: max by (model, version) (chartwise_drift_columns) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} version {{ $labels.version }} gets rows that differ from its training table in {{ $value }} of their columns."
          runbook_url: docs/alerts.md#chartwisecolumnsdrifting
      - alert: ChartwiseProbabilitiesDrifting
        expr: >-
          version:chartwise_probability_moved:share1h > 0.25
          and version:chartwise_predictions:increase1h >= 200
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The probabilities of {{ $labels.model }} version {{ $labels.version }} are spread differently than in validation.
          runbook_url: docs/alerts.md#chartwiseprobabilitiesdrifting
      - alert: ChartwiseOutcomesMissing
        expr: >-
          (max by (model, version) (delta(chartwise_calibration_alarm_passed_over[1d]))
          > max by (model, version) (clamp_min(delta(chartwise_calibration_alarm_pairs[1d]), 20))
          or max by (model, version) (chartwise_calibration_alarm_one_sided) == 1)
          and on (model, version) version:chartwise_promoted:max
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Most outcomes of {{ $labels.model }} version {{ $labels.version }}, or all of one class, do not come in time for the alarm.
          runbook_url: docs/alerts.md#chartwiseoutcomesmissing
      - alert: ChartwiseShadowFailing
        expr: >-
          sum by (model) (increase(chartwise_shadow_rows_total{result!="recorded"}[1h]))
          / sum by (model) (increase(chartwise_shadow_rows_total[1h])) > 0.5
          and on (model) chartwise_alias{alias="shadow"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The shadow of {{ $labels.model }} misses {{ $value | humanizePercentage }} of its rows.
          runbook_url: docs/alerts.md#chartwiseshadowfailing
      - alert: ChartwiseGaugesStale
        expr: min by (model, version) (chartwise_calibration_age_seconds) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The calibration gauges of {{ $labels.model }} version {{ $labels.version }} are out of date.
          runbook_url: docs/alerts.md#chartwisegaugesstale

  - name: chartwise-service
    rules:
      - alert: ChartwiseDown
        expr: absent(chartwise_jobs)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No chartwise server can be scraped.
          runbook_url: docs/alerts.md#chartwisedown
      # Only servers poll the database, and so only they have chartwise_jobs.
      - alert: ChartwiseDatabaseDown
        expr: chartwise_database_up == 0 and on (job, instance) chartwise_jobs
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its database."
          runbook_url: docs/alerts.md#chartwisedatabasedown
      - alert: ChartwiseRecordsLost
        expr: >-
          sum by (reason)
          (increase(chartwise_unrecorded_rows_total{reason!="version_deleted"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Predictions with ids were not recorded ({{ $labels.reason }}).
          runbook_url: docs/alerts.md#chartwiserecordslost
      - alert: ChartwiseWebhookUndelivered
        expr: max(chartwise_webhook_oldest_seconds) > 600
        labels: {severity: warning}
        annotations:
          summary: A message has waited {{ $value | humanizeDuration }} for the webhook to take it.
          runbook_url: docs/alerts.md#chartwisewebhookundelivered
      - alert: ChartwiseVersionBroken
        expr: max(chartwise_broken_versions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An aliased version cannot be loaded.
          runbook_url: docs/alerts.md#chartwiseversionbroken
      - alert: ChartwiseRequestsFailing
        expr: >-
          route:chartwise_http_errors:rate5m{route!="/readyz"}
          / route:chartwise_http_requests:rate5m > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.route }} fail."
          runbook_url: docs/alerts.md#chartwiserequestsfailing
      - alert: ChartwiseOverloaded
        expr: sum(rate(chartwise_http_requests_total{status="429"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests are being refused for want of room.
          runbook_url: docs/alerts.md#chartwiseoverloaded
      - alert: ChartwiseJobsStuck
        expr: max(chartwise_jobs{state="queued"}) > 0 and max(chartwise_jobs{state="running"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Fits are queued, but no worker takes them.
          runbook_url: docs/alerts.md#chartwisejobsstuck
