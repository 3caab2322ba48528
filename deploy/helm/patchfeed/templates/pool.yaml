{{- if eq .Values.shape "pool" }}
{{- $pool := .Values.pool }}
{{- if not (or $pool.insecure (and $pool.tlsSecret (or $pool.tokenSecret $pool.clientCaSecret))) }}
{{- fail "pool: any pod could read the data; set pool.tlsSecret with pool.tokenSecret or pool.clientCaSecret, or pool.insecure=true on a trusted network" }}
{{- end }}
{{- if and (not $pool.tlsSecret) (or $pool.tokenSecret $pool.clientCaSecret) }}
{{- fail "pool.tlsSecret: a token or a client CA needs TLS; name a Secret with tls.crt and tls.key" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "patchfeed.metadata" . | nindent 2 }}
spec:
  {{- if not $pool.autoscaling.enabled }}
  replicas: {{ $pool.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "patchfeed.selector" . | nindent 6 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      {{- include "patchfeed.podMetadata" . | nindent 6 }}
    spec:
      {{- include "patchfeed.pod" . | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "patchfeed.selector" . | nindent 14 }}
      containers:
        - {{ include "patchfeed.daemon" . | indent 10 | trim }}
      volumes:
        {{- include "patchfeed.volumes" . | nindent 8 }}
---
# Headless: the name has a record for each ready replica, and a client spreads its steps over them.
apiVersion: v1
kind: Service
metadata:
  {{- include "patchfeed.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "patchfeed.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7070, targetPort: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "patchfeed.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "patchfeed.selector" . | nindent 6 }}
{{- if $pool.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "patchfeed.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "patchfeed.name" . }}}
  minReplicas: {{ $pool.replicas }}
  maxReplicas: {{ $pool.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $pool.autoscaling.cpuPercent }}}
  behavior:
    # A replica's cache ends with it, so sit out the pauses for validation and checkpoints.
    scaleDown: {stabilizationWindowSeconds: 900}
{{- end }}
{{- end }}
