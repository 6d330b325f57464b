# docker compose up
#   gateway    http://127.0.0.1:8080/v1
#   dashboard  http://127.0.0.1:7421/#token=local-admin-token
#
# SLUICE_STORE=redis://valkey docker compose --profile full up
#   adds Valkey, Prometheus at http://127.0.0.1:9090 and Grafana at http://127.0.0.1:3000
#
# The policy is compose/sluice.yaml. Put real providers' keys, and tokens of your own, in a file named .env.

name: sluice

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-sluice: &sluice
  <<: *confined
  build: .

x-sidecar-token: &sidecar-token
  SLUICE_SIDECAR_TOKEN: ${SLUICE_SIDECAR_TOKEN:-local-sidecar-token}

services:
  # Writes the module and Envoy's configuration, and ends.
  render:
    <<: *sluice
    entrypoint: [sh, -ec]
    command:
      - |
        sluice module /var/lib/sluice/sluice.wasm
        sluice envoy --config /etc/sluice/sluice.yaml --module /var/lib/sluice/sluice.wasm \
          --listen 0.0.0.0 --port 8080 --admin-port 9901 --metrics-port 9902 > /var/lib/sluice/envoy.yaml
    volumes:
      - ./compose/sluice.yaml:/etc/sluice/sluice.yaml:ro
      - rendered:/var/lib/sluice

  envoy:
    <<: *confined
    image: envoyproxy/envoy:v1.40.2
    user: "65532:65532"
    entrypoint: [envoy]
    command:
      - --config-path
      - /var/lib/sluice/envoy.yaml
      - --concurrency
      - "2"
      - --disable-hot-restart
      - --file-flush-interval-msec
      - "1000"
    env_file: [{path: .env, required: false}]
    environment:
      <<: *sidecar-token
      SIMULATED_SMALL_KEY: sk-small
      SIMULATED_LARGE_KEY: sk-large
    volumes: ["rendered:/var/lib/sluice:ro"]
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      render: {condition: service_completed_successfully}
      sidecar: {condition: service_started}
      provider: {condition: service_started}

  sidecar:
    <<: *sluice
    command:
      - sidecar
      - --config=/etc/sluice/sluice.yaml
      - --listen=0.0.0.0:7420
      - --admin-listen=0.0.0.0:7421
    environment:
      <<: *sidecar-token
      SLUICE_ADMIN_TOKEN: ${SLUICE_ADMIN_TOKEN:-local-admin-token}
      SLUICE_STORE: ${SLUICE_STORE:-sqlite:/var/lib/sluice/sluice.db}
      SQLITE_TMPDIR: /var/lib/sluice
    volumes:
      - ./compose/sluice.yaml:/etc/sluice/sluice.yaml:ro
      - sidecar:/var/lib/sluice
    ports: ["127.0.0.1:7421:7421"]
    depends_on:
      valkey: {condition: service_healthy, required: false}

  provider:
    <<: *sluice
    command: [simulate, /etc/sluice/provider.yaml, --listen=0.0.0.0:8000]
    volumes: ["./compose/provider.yaml:/etc/sluice/provider.yaml:ro"]

  valkey:
    profiles: [full]
    image: valkey/valkey:8.1
    command: [valkey-server, --appendonly, "yes"]
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 2s
      retries: 30
    volumes: ["valkey:/data"]

  prometheus:
    profiles: [full]
    image: prom/prometheus:v3.5.0
    configs: [{source: admin-token, target: /etc/prometheus/admin-token}]
    volumes:
      - ./compose/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    profiles: [full]
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/home.json
    volumes:
      - ./compose/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./monitoring/grafana.json:/etc/grafana/home.json:ro
    ports: ["127.0.0.1:3000:3000"]

configs:
  admin-token:
    content: ${SLUICE_ADMIN_TOKEN:-local-admin-token}

volumes:
  rendered:
  sidecar:
  valkey:
  prometheus:
