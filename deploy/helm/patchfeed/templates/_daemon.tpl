{{/* The Secrets that the daemon mounts, by the folder under /etc/patchfeed. */}}
{{- define "patchfeed.secrets" -}}
{{- with .Values.credentials.fileSecret }}
credentials: {{ quote . }}
{{- end }}
{{- if eq .Values.shape "pool" }}
{{- with .Values.pool }}
{{- range $folder, $name := dict "tls" .tlsSecret "token" .tokenSecret "client-ca" .clientCaSecret }}
{{- if $name }}
{{ $folder }}: {{ quote $name }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* The daemon's resources, with the requests that the values leave open. A limit alone is its own request. */}}
{{- define "patchfeed.resources" -}}
{{- $resources := .Values.resources | default dict | deepCopy }}
{{- $given := merge dict ($resources.requests | default dict) ($resources.limits | default dict) }}
{{- $requests := dict }}
{{- if not (hasKey $given "cpu") }}
{{- $gpus := dig "limits" "nvidia.com/gpu" 0 (.Values.trainer.resources | default dict) }}
{{- $_ := set $requests "cpu" (eq .Values.shape "sidecar" | ternary (max 1 $gpus) 1 | mul 2) }}
{{- end }}
{{- $volume := .Values.cache.volume | default (dict "emptyDir" dict) }}
{{- $onNode := and (hasKey $volume "emptyDir") (not (get ($volume.emptyDir | default dict) "medium")) }}
{{- if and $onNode (not (hasKey $given "ephemeral-storage")) }}
{{- $mebibytes := div (include "patchfeed.bytes" .Values.cache.size | int64) 1048576 }}
{{- $_ := set $requests "ephemeral-storage" (printf "%dMi" (add $mebibytes 1024)) }}
{{- end }}
{{- mergeOverwrite (dict "requests" $requests) $resources | toJson }}
{{- end }}

{{/* The CPUs that the daemon requests, rounded up. With no limit it would start a worker for every CPU of the node. */}}
{{- define "patchfeed.threads" -}}
{{- $resources := include "patchfeed.resources" . | fromJson }}
{{- $cpu := dig "requests" "cpu" (dig "limits" "cpu" 1 $resources) $resources | toString }}
{{- hasSuffix "m" $cpu | ternary 1000 1 | divf (trimSuffix "m" $cpu) | ceil | max 1 }}
{{- end }}

{{/* The daemon's container. */}}
{{- define "patchfeed.daemon" -}}
{{- $isPool := eq .Values.shape "pool" }}
{{- $secrets := include "patchfeed.secrets" . | fromYaml }}
{{- if not .Values.roots }}
{{- fail "roots: there is nothing to serve; name a volume, as in roots.data.persistentVolumeClaim.claimName=scans" }}
{{- end }}
{{- with dig "limits" "memory" "" (.Values.resources | default dict) }}
{{- if le (include "patchfeed.bytes" . | int64) (include "patchfeed.bytes" $.Values.memory | int64) }}
{{- fail (printf "resources.limits.memory: %v leaves no room above the budget of %v; raise it, or lower memory" . $.Values.memory) }}
{{- end }}
{{- end -}}
name: patchfeed
image: "{{ required "image.repository: build deploy/Dockerfile, push it, and name it here" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- with .Values.extraArgs }}
args: {{ toJson . }}
{{- end }}
# Variables rather than flags, so that the probe sees them and extraArgs win.
env:
  {{- $roots := list }}
  {{- range $name, $root := .Values.roots }}
  {{- $roots = append $roots (printf "%s=%s" $name ($root.url | default (print "/data/" $name))) }}
  {{- end }}
  - {name: PATCHFEED_ROOT, value: {{ join "," $roots | quote }}}
  - {name: PATCHFEED_LISTEN, value: "unix:/run/patchfeed/feed.sock{{ if $isPool }},0.0.0.0:7070{{ end }}"}
  - {name: PATCHFEED_SOCKET_GROUP, value: "10001"}
  - {name: PATCHFEED_MEMORY, value: {{ quote .Values.memory }}}
  {{- if not (hasKey .Values.credentials.env "PATCHFEED_THREADS") }}
  - {name: PATCHFEED_THREADS, value: {{ include "patchfeed.threads" . | quote }}}
  {{- end }}
  - {name: PATCHFEED_CACHE_DIR, value: /var/cache/patchfeed}
  - {name: PATCHFEED_CACHE_SIZE, value: {{ quote .Values.cache.size }}}
  - {name: PATCHFEED_LOG_FORMAT, value: json}
  {{- if .Values.metrics }}
  - {name: PATCHFEED_METRICS, value: "0.0.0.0:9464"}
  {{- end }}
  {{- if hasKey $secrets "tls" }}
  - {name: PATCHFEED_TLS_CERT, value: /etc/patchfeed/tls/tls.crt}
  - {name: PATCHFEED_TLS_KEY, value: /etc/patchfeed/tls/tls.key}
  {{- end }}
  {{- if hasKey $secrets "token" }}
  - {name: PATCHFEED_TOKEN_FILE, value: /etc/patchfeed/token/token}
  {{- end }}
  {{- if hasKey $secrets "client-ca" }}
  - {name: PATCHFEED_TLS_CLIENT_CA, value: /etc/patchfeed/client-ca/ca.crt}
  {{- end }}
  {{- if and $isPool .Values.pool.insecure }}
  - {name: PATCHFEED_INSECURE, value: "1"}
  {{- end }}
  {{- if .Values.credentials.instanceMetadata }}
  - {name: PATCHFEED_INSTANCE_METADATA, value: "1"}
  {{- end }}
  {{- range $name, $value := .Values.credentials.env }}
  - {name: {{ quote $name }}, value: {{ quote $value }}}
  {{- end }}
{{- with .Values.credentials.envSecret }}
envFrom:
  - secretRef: {name: {{ quote . }}}
{{- end }}
{{- if or $isPool .Values.metrics }}
ports:
  {{- if $isPool }}
  - {name: grpc, containerPort: 7070}
  {{- end }}
  {{- if .Values.metrics }}
  - {name: metrics, containerPort: 9464}
  {{- end }}
{{- end }}
# Kubernetes' own gRPC probe can use neither a Unix socket nor TLS.
startupProbe:
  exec: {command: [patchfeedd, --probe]}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 60
livenessProbe:
  exec: {command: [patchfeedd, --probe]}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
{{- if $isPool }}
readinessProbe:
  exec: {command: [patchfeedd, --probe]}
  periodSeconds: 10
  timeoutSeconds: 5
{{- end }}
resources: {{ include "patchfeed.resources" . }}
securityContext:
  runAsUser: 10001
  runAsGroup: 10001
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: patchfeed-sockets, mountPath: /run/patchfeed}
  - {name: patchfeed-cache, mountPath: /var/cache/patchfeed}
  - {name: patchfeed-tmp, mountPath: /tmp}
  {{- range $name, $root := .Values.roots }}
  {{- if not $root.url }}
  - {name: root-{{ $name }}, mountPath: /data/{{ $name }}, readOnly: true}
  {{- end }}
  {{- end }}
  {{- range $folder, $_ := $secrets }}
  - {name: patchfeed-{{ $folder }}, mountPath: /etc/patchfeed/{{ $folder }}, readOnly: true}
  {{- end }}
{{- end }}

{{- define "patchfeed.volumes" -}}
- {name: patchfeed-sockets, emptyDir: {}}
- {name: patchfeed-tmp, emptyDir: {}}
- {{ merge (dict "name" "patchfeed-cache") (.Values.cache.volume | default (dict "emptyDir" dict)) | toJson }}
{{- range $name, $volume := .Values.roots }}
{{- if not $volume.url }}
- {{ merge (dict "name" (print "root-" $name)) $volume | toJson }}
{{- end }}
{{- end }}
{{- range $folder, $name := include "patchfeed.secrets" . | fromYaml }}
- {name: patchfeed-{{ $folder }}, secret: {secretName: {{ quote $name }}}}
{{- end }}
{{- end }}
