{{- $monitoring := .Values.monitoring }}
{{- define "sluice.monitoringMetadata" }}
{{- include "sluice.metadata" . }}
  {{- with (first .).Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- if $monitoring.podMonitors }}
{{- $adminToken := dict "name" (include "sluice.tokenSecret" .) "key" "SLUICE_ADMIN_TOKEN" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "sluice.monitoringMetadata" (list . "-sidecar") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "sluice.selector" (list . "sidecar") | nindent 6 }}
  podMetricsEndpoints:
    - port: http-admin
      path: /metrics
      authorization:
        credentials: {{ empty $monitoring.token.name | ternary $adminToken $monitoring.token | toJson }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "sluice.monitoringMetadata" (list . "") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "sluice.gatewaySelector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http-envoy-prom
      path: /stats/prometheus
      {{- if ne .Values.mode "envoy" }}
      # The mesh's own monitor has the rest.
      metricRelabelings:
        - {action: keep, sourceLabels: [__name__], regex: (sluice|gen_ai)_.*}
      {{- end }}
{{- end }}

{{- if $monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "sluice.monitoringMetadata" (list . "") | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sluice.monitoringMetadata" (list . "-dashboard") | nindent 2 }}
    {{- if not $monitoring.labels.grafana_dashboard }}
    grafana_dashboard: "1"
    {{- end }}
data:
  sluice.json: {{ .Files.Get "files/grafana.json" | toJson }}
{{- end }}
