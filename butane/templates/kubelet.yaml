apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous: {enabled: false}
  webhook: {enabled: true}
  x509: {clientCAFile: /var/lib/imgbuild/pki/kubelet/ca.crt}
authorization: {mode: Webhook}
tlsCertFile: /var/lib/imgbuild/pki/kubelet/serving.pem
tlsPrivateKeyFile: /var/lib/imgbuild/pki/kubelet/serving.pem
cgroupDriver: systemd
clusterDNS: [{{value .Kubernetes.DNS.Address}}]
clusterDomain: {{value .Kubernetes.DNS.Domain}}
resolvConf: /run/systemd/resolve/resolv.conf
staticPodPath: /etc/kubernetes/manifests
# The default is under the read-only /usr.
volumePluginDir: {{volumePluginDir}}
failSwapOn: false
{{- if .Kubernetes.StopsPodsGracefully}}
# Other pods get Kubernetes' usual 30 seconds, and then the critical ones get theirs.
shutdownGracePeriod: 45s
shutdownGracePeriodCriticalPods: 15s
{{- end}}
{{- with .Kubernetes.NodeTaints}}
registerWithTaints:
{{- range .}}
  - {{value .Taint}}
{{- end}}
{{- end}}
