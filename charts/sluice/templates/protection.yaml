{{- $ownGateway := ne .Values.mode "istio-attach" }}
{{- $network := .Values.networkPolicy }}
{{- $gateway := dict "matchLabels" (include "sluice.gatewaySelector" . | fromYaml) }}
{{- $sidecar := dict "matchLabels" (include "sluice.selector" (list . "sidecar") | fromYaml) }}

{{- range $suffix, $selector := $ownGateway | ternary (dict "" $gateway "-sidecar" $sidecar) (dict "-sidecar" $sidecar) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "sluice.metadata" (list $ $suffix) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {{ toJson $selector }}
{{- end }}

{{- if $network.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "sluice.metadata" (list . "-sidecar") | nindent 2 }}
spec:
  podSelector: {{ toJson $sidecar }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: grpc}]
      from:
        - podSelector: {{ toJson $gateway }}
        - podSelector: {{ toJson $sidecar }}
    {{- with $network.operators }}
    - ports: [{port: http-admin}]
      from: {{ toJson . }}
    {{- end }}
{{- if $ownGateway }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "sluice.metadata" (list . "") | nindent 2 }}
spec:
  podSelector: {{ toJson $gateway }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ (.Files.Get "files/defaults.yaml" | fromYaml).ports.gateway | int }}}]
      from: {{ toJson $network.callers }}
    {{- with $network.operators }}
    - ports: [{port: http-envoy-prom}{{ if eq $.Values.mode "istio" }}, {port: 15020}{{ end }}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
