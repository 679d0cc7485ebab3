# The addons' namespaces. Every other one takes the default from the API server's admission config.
{{- range .}}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{value .}}
  labels:
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/warn: privileged
    pod-security.kubernetes.io/audit: privileged
{{- end}}
