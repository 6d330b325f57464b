{{/* Leaves room for a suffix within the 63 characters of a label. */}}
{{- define "sluice.name" }}
{{- contains "sluice" .Release.Name | ternary .Release.Name (print .Release.Name "-sluice") | trunc 48 | trimSuffix "-" }}
{{- end }}

{{- define "sluice.tokenSecret" }}
{{- .Values.tokenSecret | default (print (include "sluice.name" .) "-tokens") }}
{{- end }}

{{/* (list ROOT COMPONENT) */}}
{{- define "sluice.selector" -}}
app.kubernetes.io/name: sluice
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "sluice.gatewaySelector" }}
{{- if eq .Values.mode "envoy" }}
{{- include "sluice.selector" (list . "gateway") }}
{{- else if eq .Values.mode "istio" -}}
gateway.networking.k8s.io/gateway-name: {{ include "sluice.name" . }}
{{- else }}
{{- .Values.istio.attach.selector | default nil | required "istio.attach.selector needs the labels of the gateway's pods" | toYaml }}
{{- end }}
{{- end }}

{{/* (list ROOT SUFFIX): an object's name and labels. More labels may follow. */}}
{{- define "sluice.metadata" }}
{{- $root := first . -}}
name: {{ include "sluice.name" $root }}{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  app.kubernetes.io/name: sluice
  app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* (list ROOT COMPONENT POD_VALUES). A mesh's proxy would cut streams short at shutdown, and never let a Job end. */}}
{{- define "sluice.podLabels" }}
{{- $outsideTheMesh := dict "sidecar.istio.io/inject" "false" "istio.io/dataplane-mode" "none" }}
{{- mergeOverwrite $outsideTheMesh (last .).labels (include "sluice.selector" (initial .) | fromYaml) | toYaml }}
{{- end }}

{{/* (list ROOT POD_VALUES): the fields that all pods share, under the user's. Volumes are left to the caller. */}}
{{- define "sluice.podSpec" }}
{{- $values := (first .).Values }}
{{- $spec := dict "automountServiceAccountToken" false "enableServiceLinks" false }}
{{- $_ := set $spec "securityContext" (deepCopy $values.podSecurityContext) }}
{{- $_ := set $spec "imagePullSecrets" $values.imagePullSecrets }}
{{- mergeOverwrite $spec (omit (last .).spec "volumes") | toYaml }}
{{- end }}

{{/* The fields of a container that runs `sluice`. */}}
{{- define "sluice.container" -}}
image: {{ print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext: {{ toJson .Values.securityContext }}
{{- end }}

{{- define "sluice.modulePath" }}/var/run/sluice/sluice.wasm{{ end }}

{{/* Writes the module where the gateway's proxy finds it. */}}
{{- define "sluice.moduleContainer" -}}
name: sluice-module
{{ include "sluice.container" . }}
args: [module, {{ include "sluice.modulePath" . }}]
resources: {{ toJson .Values.sidecar.resources }}
volumeMounts:
  - {name: sluice-module, mountPath: {{ include "sluice.modulePath" . | dir }}}
{{- end }}

{{/* What the gateway's proxy needs, be it plain Envoy or Istio's. More mounts may follow. */}}
{{- define "sluice.proxyContainer" -}}
resources: {{ toJson .Values.gateway.resources }}
env:
  - name: SLUICE_SIDECAR_TOKEN
    valueFrom:
      secretKeyRef: {name: {{ include "sluice.tokenSecret" . | quote }}, key: SLUICE_SIDECAR_TOKEN}
{{- with .Values.keySecrets }}
envFrom:
  {{- range . }}
  - secretRef: {name: {{ quote . }}}
  {{- end }}
{{- end }}
volumeMounts:
  - {name: sluice-module, mountPath: {{ include "sluice.modulePath" . | dir }}, readOnly: true}
  {{- range .Values.gateway.pod.volumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
