{{- if eq .Values.mode "istio" }}
{{- $defaults := .Files.Get "files/defaults.yaml" | fromYaml }}
{{- $gateway := .Values.gateway }}
{{- $drain := printf "%ds" (int $gateway.drainSeconds) }}
{{- $proxy := dict "concurrency" $gateway.workers "drainDuration" $drain "terminationDrainDuration" $drain "extraStatTags" $defaults.metricLabels }}
{{- /* A policy reaches running pods, but a variable that it newly names does not. */}}
{{- $variables := (include "sluice.read" . | fromJson).variablesLine | sha256sum }}
{{- $annotations := dict "proxy.istio.io/config" (toJson $proxy) "checksum/variables" $variables }}
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  {{- include "sluice.metadata" (list . "") | nindent 2 }}
  annotations:
    # Istio's default is LoadBalancer.
    networking.istio.io/service-type: {{ $gateway.service.type }}
spec:
  gatewayClassName: {{ quote .Values.istio.gatewayClassName }}
  infrastructure:
    parametersRef: {group: "", kind: ConfigMap, name: {{ include "sluice.name" . }}-gateway}
  listeners:
    - {{ merge (dict "port" $defaults.ports.gateway) .Values.istio.listener | toJson }}
---
# Istio merges these into the objects that it makes for the Gateway.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sluice.metadata" (list . "-gateway") | nindent 2 }}
data:
  service: |
    metadata:
      annotations: {{ toJson $gateway.service.annotations }}
  deployment: |
    spec:
      replicas: {{ int $gateway.replicas }}
      strategy:
        rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
      template:
        metadata:
          labels: {{ toJson $gateway.pod.labels }}
          annotations: {{ mergeOverwrite $annotations $gateway.pod.annotations | toJson }}
        spec:
          {{- with omit $gateway.pod.spec "volumes" }}
          {{- toYaml . | nindent 10 }}
          {{- end }}
          {{- with .Values.imagePullSecrets }}
          imagePullSecrets: {{ toJson . }}
          {{- end }}
          terminationGracePeriodSeconds: {{ add $gateway.drainSeconds 10 }}
          initContainers:
            {{- /* The pod's own security context is Istio's. */}}
            {{- $module := include "sluice.moduleContainer" . | fromYaml }}
            {{- $_ := merge $module.securityContext (pick .Values.podSecurityContext "runAsNonRoot" "runAsUser" "runAsGroup" "seccompProfile") }}
            - {{ toJson $module }}
          containers:
            - name: istio-proxy
              {{- include "sluice.proxyContainer" . | nindent 14 }}
          volumes:
            - {name: sluice-module, emptyDir: {}}
            {{- range $gateway.pod.spec.volumes }}
            - {{ toJson . }}
            {{- end }}
{{- end }}
