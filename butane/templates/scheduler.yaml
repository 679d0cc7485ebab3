apiVersion: {{.Release.SchedulerConfigVersion}}
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: /var/lib/imgbuild/pki/kube-scheduler/kubeconfig}
