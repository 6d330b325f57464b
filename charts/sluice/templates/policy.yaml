{{- $policy := (include "sluice.read" . | fromJson).policy }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sluice.metadata" (list . "-policy") | nindent 2 }}
data:
  sluice.yaml: {{ toJson $policy }}
---
# The schema checks the policy's shape. This checks its meaning, before an install or upgrade changes anything.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sluice.metadata" (list . "-check") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  sluice.yaml: {{ toJson $policy }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "sluice.metadata" (list . "-check") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        {{- include "sluice.podLabels" (list . "check" .Values.sidecar.pod) | nindent 8 }}
    spec:
      {{- include "sluice.podSpec" (list . .Values.sidecar.pod) | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: check
          {{- include "sluice.container" . | nindent 10 }}
          args: [check, /etc/sluice/sluice.yaml]
          resources: {{ toJson .Values.sidecar.resources }}
          volumeMounts:
            - {name: policy, mountPath: /etc/sluice, readOnly: true}
      volumes:
        - name: policy
          configMap: {name: {{ include "sluice.name" . }}-check}
