package staticpods

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/contract/kube"
)

// AdaptToSlowMachine keeps the kubelet from killing what is only slow, and has
// Go programs spend memory to save processor time.
func AdaptToSlowMachine(pod *corev1.PodSpec) {
	const patience = 60 // seconds
	for _, container := range kube.Containers(pod) {
		for _, tuning := range []corev1.EnvVar{{Name: "GOMAXPROCS", Value: "1"}, {Name: "GOGC", Value: "300"}} {
			if !slices.ContainsFunc(container.Env, func(set corev1.EnvVar) bool { return set.Name == tuning.Name }) {
				container.Env = append(container.Env, tuning)
			}
		}
		container.LivenessProbe, container.StartupProbe = nil, nil
		if probe := container.ReadinessProbe; probe != nil {
			probe.TimeoutSeconds = patience
			// Starting a process is what makes a probe costly.
			if probe.Exec != nil {
				probe.PeriodSeconds = patience
			}
		}
	}
}
