{{- if eq .Values.mode "envoy" }}
{{- $defaults := .Files.Get "files/defaults.yaml" | fromYaml }}
{{- $ports := $defaults.ports }}
{{- $gateway := .Values.gateway }}

{{- $wiring := include "sluice.read" . | fromJson }}
{{- $_ := include "sluice.wiring.localCode" (dict "path" (include "sluice.modulePath" .)) | fromYaml | set $wiring "code" }}
{{- $_ := include "sluice.wiring.filter" $wiring | fromYaml | set $wiring "filter" }}
{{- $virtualHost := "sluice.wiring.virtualHost" }}
{{- range list "principal" "jwt" }}
  {{- if has . $wiring.identity }}{{ $virtualHost = print $virtualHost "." . }}{{ end }}
{{- end }}
{{- $_ := include $virtualHost $wiring | fromYaml | set $wiring "virtualHost" }}
{{- $twoHops := dict "listeners" (list "outerHop" "innerHop" "metricsListener") "clusters" (list "hopCluster" "adminCluster") }}
{{- $oneHop := dict "listeners" (list "onlyHop" "metricsListener") "clusters" (list "adminCluster") }}
{{- range $list, $pieces := ternary $twoHops $oneHop $wiring.failover }}
  {{- range $pieces }}
    {{- $_ := include (print "sluice.wiring." .) $wiring | fromYaml | append (get $wiring $list | default list) | set $wiring $list }}
  {{- end }}
{{- end }}
{{- $bootstrap := include "sluice.wiring.bootstrap" $wiring | fromYaml | toYaml }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sluice.metadata" (list . "-envoy") | nindent 2 }}
data:
  envoy.yaml: |
    {{- $bootstrap | nindent 4 }}
  drain.sh: |
    {{- .Files.Get "files/drain.sh" | trim | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sluice.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ int $gateway.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels:
      {{- include "sluice.gatewaySelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "sluice.podLabels" (list . "gateway" $gateway.pod) | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/bootstrap" (sha256sum $bootstrap)) $gateway.pod.annotations | toYaml | nindent 8 }}
    spec:
      {{- include "sluice.podSpec" (list . $gateway.pod) | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $gateway.drainSeconds 10 }}
      initContainers:
        - {{- include "sluice.moduleContainer" . | nindent 10 }}
      containers:
        - name: envoy
          image: {{ quote $gateway.envoyImage }}
          securityContext: {{ toJson .Values.securityContext }}
          command: [envoy]
          args:
            - --config-path
            - /etc/sluice/envoy.yaml
            - --concurrency
            - {{ int $gateway.workers | quote }}
            - --disable-hot-restart
            - --file-flush-interval-msec
            - "1000"
          ports:
            - {name: http, containerPort: {{ int $ports.gateway }}}
            - {name: http-envoy-prom, containerPort: {{ int $ports.metrics }}}
          startupProbe:
            tcpSocket: {port: http}
            periodSeconds: 1
            failureThreshold: 120
          # The filter passes it after its first exchange with the sidecar.
          readinessProbe:
            httpGet: {path: {{ $defaults.readyPath }}, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: "/stats/prometheus?filter=^server.live$", port: http-envoy-prom}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              exec:
                command: [bash, /etc/sluice/drain.sh, {{ int $ports.admin | quote }}, {{ $defaults.gatewayName }}, "10"]
          {{- include "sluice.proxyContainer" . | nindent 10 }}
            - {name: envoy, mountPath: /etc/sluice, readOnly: true}
      volumes:
        - name: envoy
          configMap: {name: {{ include "sluice.name" . }}-envoy}
        - {name: sluice-module, emptyDir: {}}
        {{- range $gateway.pod.spec.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "sluice.metadata" (list . "") | nindent 2 }}
  annotations: {{ toJson $gateway.service.annotations }}
spec:
  type: {{ $gateway.service.type }}
  selector:
    {{- include "sluice.gatewaySelector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ int $ports.gateway }}, targetPort: http}
{{- end }}
