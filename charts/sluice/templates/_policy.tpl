{{/*
Reads the policy as `sluice envoy` does, and gives as JSON what the templates in wiring/ take:
the policy with its sidecar, the variables that the filter reads, the clusters, and the sizes and time-outs.
*/}}
{{- define "sluice.read" }}
{{- $defaults := .Files.Get "files/defaults.yaml" | fromYaml }}
{{- $policy := deepCopy .Values.policy }}
{{- if not $policy.providers }}
  {{- fail "policy.providers is empty: put the text of your sluice.yaml under `policy`" }}
{{- end }}
{{- $failover := kindIs "bool" $policy.failover | ternary $policy.failover $defaults.policy.failover }}
{{- if ne .Values.mode "envoy" }}
  {{- /* Where a RequestAuthentication leaves the claims. */}}
  {{- $_ := set $policy "jwt_metadata" ($policy.jwt_metadata | default "payload") }}
{{- end }}

{{- $host := printf "%s-sidecar.%s.svc" (include "sluice.name" .) .Release.Namespace }}
{{- $sidecar := dict "address" (print $host ":7420") "admin_address" (print $host ":7421") "cluster" nil }}
{{- $_ := merge $sidecar (dict "token_env" "SLUICE_SIDECAR_TOKEN" "admin_token_env" "SLUICE_ADMIN_TOKEN") }}
{{- range $field, $value := $policy.sidecar }}
  {{- if hasKey $sidecar $field }}
    {{- fail (printf "policy.sidecar.%s is set by the chart: leave it out" $field) }}
  {{- end }}
  {{- $_ := set $sidecar $field $value }}
{{- end }}
{{- $_ := set $policy "sidecar" (omit $sidecar "cluster") }}

{{- $variables := list $sidecar.token_env $policy.signing_key_env }}
{{- $byName := dict }}
{{- range $name, $provider := $policy.providers }}
  {{- range $account := $provider.accounts | default (dict "default" $provider) }}
    {{- $variables = kindIs "slice" $account.keys | ternary $account.keys (list $account.keys) | concat $variables }}
    {{- if not (or $account.cluster $provider.cluster) }}
      {{- $url := coalesce $account.url $provider.url (get $defaults.urls ($provider.kind | default $name)) }}
      {{- $url = required (printf "policy.providers.%s needs a `url`, or a `kind` that has one" $name) $url }}
      {{- $cluster := include "sluice.providerCluster" (list $url $provider.ca_file $defaults.caBundle) | fromYaml }}
      {{- $_ := set $byName $cluster.name $cluster }}
      {{- /* The filter's own name for such a cluster holds a hash that Helm cannot compute. */}}
      {{- if $provider.ca_file }}{{ $_ := set $account "cluster" $cluster.name }}{{ end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $variables = compact $variables | uniq | sortAlpha }}
{{- $clusters := list }}
{{- range $byName }}{{ $clusters = append $clusters . }}{{ end }}
{{- $tls := $sidecar.tls | default dict }}
{{- $arguments := dict "host" $host "port" 7420 "serverName" ($tls.server_name | default $host) "authorities" ($tls.ca_file | default $defaults.caBundle) }}
{{- $shape := kindIs "map" $sidecar.tls | ternary "tls" "plain" }}
{{- $clusters = include (print "sluice.wiring.sidecar." $shape) $arguments | fromYaml | append $clusters }}

{{- $read := dict "policy" (toJson $policy) "failover" $failover "clusters" $clusters }}
{{- $_ := set $read "variables" $variables }}
{{- $_ := set $read "variablesLine" (join " " $variables) }}
{{- $_ := set $read "identity" (kindIs "slice" $policy.identity | ternary $policy.identity (list $policy.identity)) }}
{{- $_ := set $read "jwtMetadata" ($policy.jwt_metadata | default $defaults.policy.jwt_metadata) }}
{{- $_ := set $read "accessLogs" (.Values.gateway.accessLog | ternary (include "sluice.wiring.accessLog" . | fromYaml | list) list) }}
{{- include "sluice.limits" (list $policy $defaults) | fromJson | merge $read | toJson }}
{{- end }}

{{/* (list URL CA_FILE CA_BUNDLE) */}}
{{- define "sluice.providerCluster" }}
{{- $url := first . | trim | urlParse }}
{{- if not (and $url.hostname (has $url.scheme (list "http" "https"))) }}
  {{- fail "a provider's `url` is a base URL such as https://host/v1" }}
{{- end }}
{{- $host := lower $url.hostname }}
{{- $port := regexFind ":[0-9]+$" $url.host | trimPrefix ":" | default (eq $url.scheme "https" | ternary "443" "80") | atoi }}
{{- $name := printf "sluice_%s_%s_%d" $url.scheme (replace ":" "-" $host) $port }}
{{- with index . 1 }}{{ $name = print $name "_" (sha256sum . | trunc 8) }}{{ end }}
{{- $shape := regexMatch `^[0-9]+(\.[0-9]+){3}$|:` $host | ternary "ip" "name" }}
{{- $arguments := dict "name" $name "host" $host "port" $port "authorities" (index . 1 | default (last .)) }}
{{- include (printf "sluice.wiring.provider.%s.%s" $url.scheme $shape) $arguments }}
{{- end }}

{{/* (list POLICY DEFAULTS): the sums of cli/src/envoy/settings.rs. */}}
{{- define "sluice.limits" }}
{{- $policy := first . }}
{{- $defaults := last . }}
{{- $number := dict }}
{{- range $field, $units := dict "max_body" "bytes" "max_attempts" "amount" "failover_timeout" "duration" "idle_timeout" "duration" }}
  {{- $_ := include "sluice.quantity" (list $field $policy $defaults.policy (get $defaults.units $units)) | atoi | set $number $field }}
{{- end }}
{{- $classes := $policy.classes | default dict }}
{{- $longestWait := 0 }}
{{- range $name := keys $classes $defaults.policy.classes }}
  {{- $arguments := list "max_wait" (get $classes $name | default dict) (get $defaults.policy.classes $name | default dict) $defaults.units.duration }}
  {{- $longestWait = include "sluice.quantity" $arguments | atoi | max $longestWait }}
{{- end }}
{{- $silence := add $longestWait $number.failover_timeout (max 1000 $number.idle_timeout) $defaults.silenceMargin }}
{{- $buffer := add $number.max_body $defaults.bufferMargin }}
{{- $idleTimeout := printf "%ds" (div (add $silence 999) 1000) }}
{{- dict "bufferLimit" $buffer "connectionWindow" (mul 2 $buffer) "idleTimeout" $idleTimeout "retries" (sub $number.max_attempts 1) | toJson }}
{{- end }}

{{/* (list FIELD WRITTEN DEFAULTS UNITS): a field such as 1h30m or 32MiB, as a whole number of the base unit. */}}
{{- define "sluice.quantity" }}
{{- $field := first . }}
{{- $units := last . }}
{{- $value := index . 1 $field }}
{{- if kindIs "invalid" $value }}{{ $value = index . 2 $field | required (printf "the policy lacks a `%s`" $field) }}{{ end }}
{{- $text := kindIs "string" $value | ternary $value (toJson $value) | nospace | replace "_" "" }}
{{- $term := printf `[0-9]+(\.[0-9]+)?(%s)` (keys $units | sortAlpha | reverse | join "|") }}
{{- if not (regexMatch (printf "^(0|(%s)+)$" $term) $text) }}
  {{- fail (printf "`%s: %s` is not a form that the chart reads: write digits and units of %s" $field $text (keys $units | sortAlpha | toJson)) }}
{{- end }}
{{- $sum := 0 }}
{{- range regexFindAll $term $text -1 }}
  {{- $digits := regexFind "[0-9.]+" . }}
  {{- $sum = trimPrefix $digits . | get $units | mulf $digits | addf $sum }}
{{- end }}
{{- int64 $sum }}
{{- end }}
