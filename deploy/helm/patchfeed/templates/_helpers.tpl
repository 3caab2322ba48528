{{- define "patchfeed.name" -}}
{{ contains "patchfeed" .Release.Name | ternary .Release.Name (print .Release.Name "-patchfeed") | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "patchfeed.selector" -}}
app.kubernetes.io/name: patchfeed
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "patchfeed.metadata" -}}
name: {{ include "patchfeed.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "patchfeed.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The bytes in a Kubernetes quantity. */}}
{{- define "patchfeed.bytes" -}}
{{- $units := dict "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- $unit := regexFind "[kKMGT]i?$" (toString .) }}
{{- mulf (trimSuffix $unit (toString .)) (get $units $unit | default 1) | int64 }}
{{- end }}

{{- define "patchfeed.podMetadata" -}}
labels:
  {{- merge (include "patchfeed.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 2 }}
{{- $scrape := .Values.metrics | ternary (dict "prometheus.io/scrape" "true" "prometheus.io/port" "9464") dict }}
{{- with merge dict .Values.podAnnotations $scrape }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The part of a pod's spec that both shapes share. 10001 is the image's user and group. */}}
{{- define "patchfeed.pod" -}}
{{- with .Values.credentials.serviceAccountName -}}
serviceAccountName: {{ quote . }}
{{ end -}}
automountServiceAccountToken: false
# A Service named patchfeed-something would set PATCHFEED_ variables.
enableServiceLinks: false
# No fsGroup: it would change the owner of the data.
securityContext:
  runAsNonRoot: true
  supplementalGroups: {{ prepend .Values.supplementalGroups 10001 | toJson }}
  seccompProfile: {type: RuntimeDefault}
{{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}
