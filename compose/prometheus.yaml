global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: envoy
    metrics_path: /stats/prometheus
    static_configs: [{targets: ["envoy:9902"]}]
  - job_name: sidecar
    metrics_path: /metrics
    authorization: {credentials_file: /etc/prometheus/admin-token}
    static_configs: [{targets: ["sidecar:7421"]}]
