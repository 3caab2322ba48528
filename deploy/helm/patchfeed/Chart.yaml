apiVersion: v2
name: patchfeed
description: Streams training patches, as a sidecar of a training Job or as a pool of replicas
version: 0.2.0
appVersion: 0.2.0
# Native sidecars.
kubeVersion: ">=1.29.0-0"
