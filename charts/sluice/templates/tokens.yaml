{{- if not .Values.tokenSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "sluice.tokenSecret" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "sluice.metadata" (list . "-tokens") | nindent 2 }}
data:
  {{- range list "SLUICE_SIDECAR_TOKEN" "SLUICE_ADMIN_TOKEN" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 43 | b64enc) | quote }}
  {{- end }}
{{- end }}
