# For `promtool test rules`. Samples are a minute apart.
rule_files: [../../monitoring/alerts.yml]

tests:
  - name: an alert keeps firing through a change of leader, and ends by itself
    interval: 1m
    input_series:
      - { series: 'warren_queue_messages{instance="a", queue="jobs", state="parked"}', values: 2x2 stale }
      - { series: 'warren_queue_messages{instance="b", queue="jobs", state="parked"}', values: _x3 2 2 0 }
      - { series: 'warren_queue_owner_info{instance="a", queue="jobs", owner="payments"}', values: 1x2 stale }
      - { series: 'warren_queue_owner_info{instance="b", queue="jobs", owner="payments"}', values: _x3 1x2 }
    promql_expr_test:
      - expr: &firing count by (alertname, queue, owner) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{ labels: '{alertname="WarrenMessagesParked", queue="jobs", owner="payments"}', value: 1 }]
      - { expr: *firing, eval_time: 5m, exp_samples: [] }

  - name: a queue that has lost its consumers alerts, and a delay queue does not
    interval: 1m
    input_series:
      - { series: 'warren_queue_messages{queue="jobs", state="ready"}', values: 5x30 }
      - { series: 'warren_queue_consumers{queue="jobs"}', values: 1 0x29 }
      - { series: 'warren_queue_messages{queue="delay", state="ready"}', values: 5x30 }
      - { series: 'warren_queue_consumers{queue="delay"}', values: 0x30 }
      - { series: 'warren_queue_oldest_message_age_seconds{queue="delay"}', values: 3600x30 }
      - { series: 'warren_queue_dead_lettered_total{queue="delay"}', values: 0+5x30 }
      - { series: 'warren_queue_delivered_total{queue="delay"}', values: 0x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="WarrenNoConsumers", queue="jobs"}', value: 1 }]

  - name: the first drop alerts, as does a later one
    interval: 1m
    input_series:
      - { series: 'warren_queue_consumers{queue="jobs"}', values: 1x30 }
      - { series: 'warren_queue_dropped_total{queue="jobs", cause="maxlen"}', values: _x10 1x9 2x9 }
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples: &dropped [{ labels: '{alertname="WarrenMessagesDropped", queue="jobs"}', value: 1 }]
      - { expr: *firing, eval_time: 18m, exp_samples: [] }
      - { expr: *firing, eval_time: 21m, exp_samples: *dropped }

  - name: a RabbitMQ in the same Prometheus raises none of ours
    interval: 1m
    input_series:
      - { series: 'rabbitmq_alarms_memory_used_watermark{instance="rabbit"}', values: 1x2 }
      - { series: 'rabbitmq_alarms_free_disk_space_watermark{instance="a"}', values: 1x2 }
      - { series: 'warren_ready{instance="a"}', values: 1x2 }
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: [{ labels: '{alertname="WarrenDiskAlarm"}', value: 1 }]
