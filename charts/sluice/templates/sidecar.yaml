{{- $name := include "sluice.name" . }}
{{- $sidecar := .Values.sidecar }}
{{- $valkey := $sidecar.valkey }}
{{- if and (gt (int $sidecar.replicas) 1) (not $valkey.url) }}
  {{- fail "sidecar.replicas above 1 needs sidecar.valkey.url: SQLite serves one pod" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sluice.metadata" (list . "-sidecar") | nindent 2 }}
spec:
  replicas: {{ int $sidecar.replicas }}
  {{- if $valkey.url }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  # Proxies find a new standby by DNS, and should have done so before the active sidecar goes.
  minReadySeconds: 40
  {{- else }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels:
      {{- include "sluice.selector" (list . "sidecar") | nindent 6 }}
  template:
    # No checksum of the policy: proxies bring each new version, so a change restarts no sidecar.
    metadata:
      labels:
        {{- include "sluice.podLabels" (list . "sidecar" $sidecar.pod) | nindent 8 }}
      annotations:
        {{- $tls := (.Values.policy.sidecar).tls | toJson | sha256sum }}
        {{- merge (dict "checksum/tls" $tls) $sidecar.pod.annotations | toYaml | nindent 8 }}
    spec:
      {{- include "sluice.podSpec" (list . $sidecar.pod) | nindent 6 }}
      containers:
        - name: sidecar
          {{- include "sluice.container" . | nindent 10 }}
          args:
            - sidecar
            - --config=/etc/sluice/sluice.yaml
            - --data=/var/lib/sluice
            - --listen=0.0.0.0:7420
            - --admin-listen=0.0.0.0:7421
            - --advertise=$(POD_IP):7420
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- range list "SLUICE_SIDECAR_TOKEN" "SLUICE_ADMIN_TOKEN" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ include "sluice.tokenSecret" $ | quote }}, key: {{ . }}}
            {{- end }}
            {{- if $valkey.url }}
            - name: SLUICE_STORE
              value: {{ quote $valkey.url }}
            {{- if $valkey.password.name }}
            - name: SLUICE_STORE_PASSWORD
              valueFrom:
                secretKeyRef: {{ toJson $valkey.password }}
            {{- end }}
            {{- else }}
            # For a large sort, since /tmp is read-only.
            - name: SQLITE_TMPDIR
              value: /var/lib/sluice
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7420}
            - {name: http-admin, containerPort: 7421}
          # Not /readyz, which only the active sidecar passes: a rollout would wait for a standby for ever.
          startupProbe:
            httpGet: {path: /healthz, port: http-admin}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /healthz, port: http-admin}
          livenessProbe:
            httpGet: {path: /healthz, port: http-admin}
            timeoutSeconds: 5
          resources: {{ toJson $sidecar.resources }}
          volumeMounts:
            - {name: policy, mountPath: /etc/sluice, readOnly: true}
            {{- if not $valkey.url }}
            - {name: data, mountPath: /var/lib/sluice}
            {{- end }}
            {{- range $sidecar.pod.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: policy
          configMap: {name: {{ $name }}-policy}
        {{- if not $valkey.url }}
        - name: data
          persistentVolumeClaim: {claimName: {{ $sidecar.volume.existingClaim | default (print $name "-sidecar") | quote }}}
        {{- end }}
        {{- range $sidecar.pod.spec.volumes }}
        - {{ toJson . }}
        {{- end }}
---
# Headless: a proxy learns every sidecar's address, and finds the active one by gRPC health checks.
apiVersion: v1
kind: Service
metadata:
  {{- include "sluice.metadata" (list . "-sidecar") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "sluice.selector" (list . "sidecar") | nindent 4 }}
  ports:
    - {name: grpc, port: 7420}
    - {name: http-admin, port: 7421}
{{- if not (or $valkey.url $sidecar.volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "sluice.metadata" (list . "-sidecar") | nindent 2 }}
  annotations:
    # It holds what was spent this month, and the keys made at run time.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $sidecar.volume.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $sidecar.volume.size }}}
{{- end }}
