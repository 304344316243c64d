global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # One job for each cluster, with every node in it, as any of them may lead.
  # The rules expect the job's name to start with `warren`.
  - job_name: warren
    static_configs:
      - targets: ["localhost:15692"] # warren serve --metrics-listen 15692
