{{- if eq .Values.shape "sidecar" }}
{{- $trainer := .Values.trainer }}
{{- $addsSharedMemory := ne (toString $trainer.sharedMemory) "0" }}
{{- range $trainer.volumeMounts }}
{{- if eq (clean .mountPath) "/dev/shm" }}{{ $addsSharedMemory = false }}{{ end }}
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "patchfeed.metadata" . | nindent 2 }}
spec:
  backoffLimit: {{ $trainer.backoffLimit }}
  template:
    metadata:
      {{- include "patchfeed.podMetadata" . | nindent 6 }}
    spec:
      {{- include "patchfeed.pod" . | nindent 6 }}
      restartPolicy: Never
      initContainers:
        # A native sidecar: it starts before the trainer, restarts alone, and does not keep the Job from finishing.
        - restartPolicy: Always
          {{- include "patchfeed.daemon" . | nindent 10 }}
      containers:
        - name: trainer
          image: {{ required "trainer.image: name the image that trains, or choose shape=pool" $trainer.image | quote }}
          {{- with $trainer.command }}
          command: {{ toJson . }}
          {{- end }}
          env:
            - {name: PATCHFEED_ADDRESS, value: "unix:/run/patchfeed/feed.sock"}
            # Longer than the kubelet's longest pause before a restart, which is five minutes.
            {{- if not (regexMatch "\"PATCHFEED_CONNECT_TIMEOUT\"" (toJson $trainer.env)) }}
            - {name: PATCHFEED_CONNECT_TIMEOUT, value: "360"}
            {{- end }}
            {{- range $trainer.env }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson $trainer.resources }}
          securityContext:
            runAsUser: {{ int64 $trainer.runAsUser }}
            runAsGroup: {{ int64 $trainer.runAsGroup }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: patchfeed-sockets, mountPath: /run/patchfeed, readOnly: true}
            {{- if $addsSharedMemory }}
            - {name: patchfeed-trainer-shm, mountPath: /dev/shm}
            {{- end }}
            {{- range $trainer.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- include "patchfeed.volumes" . | nindent 8 }}
        {{- if $addsSharedMemory }}
        - {name: patchfeed-trainer-shm, emptyDir: {medium: Memory, sizeLimit: {{ quote $trainer.sharedMemory }}}}
        {{- end }}
        {{- range $trainer.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
