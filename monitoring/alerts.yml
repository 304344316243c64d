groups:
  # These drop `instance`, so that a change of leader does not start an alert over.
  - name: warren-queues
    rules:
      # A 1 for every queue, with `owner` if it has one. A join on warren_queue_owner_info itself
      # would silence the queues that have none.
      - record: queue:warren_owner:info
        expr: |
          topk by (job, vhost, queue) (1, group by (job, vhost, queue, owner) (warren_queue_owner_info))
          or on (job, vhost, queue) group by (job, vhost, queue) (warren_queue_consumers)

      - alert: WarrenMessagesParked
        expr: |
          (max by (job, vhost, queue) (warren_queue_messages{state="parked"}) > 0)
          * on (job, vhost, queue) group_left (owner) queue:warren_owner:info
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} in {{ $labels.vhost }} has {{ $value }} parked"
          description: They stay until they are redriven or dropped. See why with `warren dead list`.

      - alert: WarrenDeadLetters
        expr: |
          (sum by (job, vhost, queue) (rate(warren_queue_dead_lettered_total[5m])) > 0)
          * on (job, vhost, queue) group_left (owner) queue:warren_owner:info
          # A queue that nobody reads, and whose messages expire into another, is a delay.
          and on (job, vhost, queue) sum by (job, vhost, queue) (rate(warren_queue_delivered_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Jobs keep dying in {{ $labels.queue }} in {{ $labels.vhost }}"

      - alert: WarrenMessagesDropped
        expr: |
          (sum by (job, vhost, queue, cause) (
            increase(warren_queue_dropped_total{cause=~"rejected|expired|maxlen"}[5m])
            # A series starts at its first drop, which increase() cannot see.
            > 0 or (
              warren_queue_dropped_total{cause=~"rejected|expired|maxlen"}
              unless ignoring (instance) last_over_time(warren_queue_dropped_total[1h] offset 5m)
            )
          ) > 0)
          * on (job, vhost, queue) group_left (owner) queue:warren_owner:info
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.queue }} in {{ $labels.vhost }} has dropped messages: {{ $labels.cause }}"

      - alert: WarrenNoConsumers
        expr: |
          (max by (job, vhost, queue) (warren_queue_messages{state="ready"}) > 0)
          * on (job, vhost, queue) group_left (owner) queue:warren_owner:info
          and on (job, vhost, queue) warren_queue_consumers == 0
          # Leaves out the queues that are not meant to have any: delays, dead letters, polled ones.
          and on (job, vhost, queue) max_over_time(warren_queue_consumers[1d]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.queue }} in {{ $labels.vhost }} has lost its consumers, with {{ $value }} ready"

      - alert: WarrenQueueIsLate
        expr: |
          (max by (job, vhost, queue) (warren_queue_oldest_message_age_seconds) > 900)
          * on (job, vhost, queue) group_left (owner) queue:warren_owner:info
          and on (job, vhost, queue) warren_queue_consumers > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A message has waited {{ $value | humanizeDuration }} in {{ $labels.queue }} in {{ $labels.vhost }}"
          description: Its consumers are stuck or too few, or it is paused.

  - name: warren-nodes
    rules:
      - alert: WarrenUnreachable
        expr: up{job=~"warren.*"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"

      - alert: WarrenNotReady
        expr: warren_ready == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has no leader, and serves no clients"

      - alert: WarrenPeerDown
        expr: min by (job, peer) (warren_peer_up) == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Node {{ $labels.peer }} does not answer another node"

      - alert: WarrenReplicationLag
        expr: max by (job, peer) (warren_replication_lag_seconds) > 30
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Node {{ $labels.peer }} is {{ $value | humanizeDuration }} behind"

      - alert: WarrenMemoryAlarm
        expr: rabbitmq_alarms_memory_used_watermark == 1 and on (job, instance) warren_ready
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is over its memory watermark"

      - alert: WarrenDiskAlarm
        expr: rabbitmq_alarms_free_disk_space_watermark == 1 and on (job, instance) warren_ready
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is under its disk watermark"

      - alert: WarrenDiskFilling
        expr: |
          predict_linear(rabbitmq_disk_space_available_bytes[1h], 4 * 3600) < rabbitmq_disk_space_available_limit_bytes
          and on (job, instance) warren_ready
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} will reach its disk watermark within four hours"

      - alert: WarrenFewDescriptors
        expr: rabbitmq_process_open_fds / rabbitmq_process_max_fds > 0.8 and on (job, instance) warren_ready
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors"

      - alert: WarrenSlowDisk
        expr: histogram_quantile(0.9, rate(warren_log_sync_seconds_bucket[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A tenth of the syncs on {{ $labels.instance }} take over 50 ms"

      - alert: WarrenUnroutable
        expr: sum by (job) (increase(warren_messages_dropped_total{cause="unroutable"}[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Messages with no route are being dropped

      - alert: WarrenCertificateExpiring
        expr: warren_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The TLS certificate of {{ $labels.instance }} has less than two weeks left"
