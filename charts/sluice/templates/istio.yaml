{{- if ne .Values.mode "envoy" }}
{{- $dedicated := eq .Values.mode "istio" }}
{{- $attach := .Values.istio.attach }}
{{- $port := $dedicated | ternary (.Files.Get "files/defaults.yaml" | fromYaml).ports.gateway $attach.port | int }}
{{- $target := dict "group" "gateway.networking.k8s.io" "kind" "Gateway" "name" (include "sluice.name" .) }}

{{- $wiring := include "sluice.read" . | fromJson }}
{{- $module := $dedicated | ternary (dict "path" (include "sluice.modulePath" .)) $attach.module }}
{{- if not (ternary (not $module.url) (and $module.url $module.sha256) (not (empty $module.path))) }}
  {{- fail "istio.attach.module needs either `url` and `sha256`, or `path`" }}
{{- end }}
{{- $_ := include (empty $module.path | ternary "sluice.wiring.remoteCode" "sluice.wiring.localCode") $module | fromYaml | set $wiring "code" }}
{{- $_ := include "sluice.wiring.filterFromIstiod" . | fromYaml | set $wiring "filter" }}
{{- $virtualHost := include "sluice.wiring.virtualHost.principal.jwt" $wiring | fromYaml }}
{{- if not $dedicated }}
  {{- $_ := $attach.hosts | default nil | required "istio.attach.hosts needs the hosts that Sluice answers" | set $virtualHost "domains" }}
{{- end }}
# The filter is on a listener of its own, behind a virtual host of its own. No other traffic of the gateway meets it.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  {{- include "sluice.metadata" (list . "") | nindent 2 }}
spec:
  {{- if $dedicated }}
  targetRefs: [{{ toJson $target }}]
  {{- else }}
  workloadSelector:
    labels:
      {{- include "sluice.gatewaySelector" . | nindent 6 }}
  {{- end }}
  configPatches:
    {{- range include "sluice.wiring.hopCluster" . | fromYaml | append $wiring.clusters }}
    - applyTo: CLUSTER
      match: {context: GATEWAY}
      patch:
        operation: ADD
        value: {{- toYaml . | nindent 10 }}
    {{- end }}
    - applyTo: EXTENSION_CONFIG
      patch:
        operation: ADD
        value: {{- include "sluice.wiring.filter" $wiring | fromYaml | toYaml | nindent 10 }}
    - applyTo: LISTENER
      match: {context: GATEWAY}
      patch:
        operation: ADD
        value: {{- include "sluice.wiring.innerHop" $wiring | fromYaml | toYaml | nindent 10 }}
    {{- if $dedicated }}
    # Istio gives a listener without routes a virtual host for `*`, and Envoy refuses a second one.
    - applyTo: VIRTUAL_HOST
      match:
        context: GATEWAY
        routeConfiguration:
          portNumber: {{ $port }}
          vhost: {name: "blackhole:{{ $port }}"}
      patch: {operation: REMOVE}
    {{- end }}
    - applyTo: VIRTUAL_HOST
      match:
        context: GATEWAY
        routeConfiguration: {portNumber: {{ $port }}}
      patch:
        operation: ADD
        value: {{- toYaml $virtualHost | nindent 10 }}

{{- $strangers := dict }}
{{- range $field, $allowed := .Values.istio.callers }}
  {{- if $allowed }}{{ $_ := set $strangers (print "not" (title $field)) $allowed }}{{ end }}
{{- end }}
{{- if $strangers }}
---
# DENY, since an ALLOW would shut out all that it does not name, on every host of the gateway.
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  {{- include "sluice.metadata" (list . "") | nindent 2 }}
spec:
  {{- if $dedicated }}
  targetRefs: [{{ toJson $target }}]
  {{- else }}
  selector:
    matchLabels:
      {{- include "sluice.gatewaySelector" . | nindent 6 }}
  {{- end }}
  action: DENY
  rules:
    - from:
        - source: {{ toJson $strangers }}
      to:
        - operation:
            {{- if $dedicated }}
            ports: [{{ quote $port }}]
            {{- else }}
            # Without a port, the rule would also deny the gateway's TCP traffic.
            ports: [{{ required "istio.callers needs istio.attach.targetPort" $attach.targetPort | int | quote }}]
            hosts:
              {{- range $attach.hosts }}
              {{- /* A rule takes one `*`, so it could not cover such a host with a port, as the virtual host does. */}}
              {{- if contains "*" . }}{{ fail "istio.callers needs istio.attach.hosts without `*`" }}{{ end }}
              - {{ quote . }}
              - {{ print . ":*" | quote }}
              {{- end }}
            {{- end }}
{{- end }}
{{- end }}
