package manifests

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"
)

// podSecurity knows the level that Pod Security Admission will enforce in each namespace.
type podSecurity struct {
	defaults  api.Policy
	labels    map[string]map[string]string
	evaluator policy.Evaluator
}

func newPodSecurity(cluster Cluster, objects []Object) podSecurity {
	p := podSecurity{labels: map[string]map[string]string{metav1.NamespaceSystem: {api.EnforceLevelLabel: string(api.LevelPrivileged)}}}
	p.evaluator, _ = policy.NewEvaluator(policy.DefaultChecks(), nil) // the library's own checks are valid
	p.defaults.Enforce = api.LevelVersion{Level: api.LevelBaseline, Version: api.MajorMinorVersion(1, cluster.Release.Minor)}
	if cluster.OwnAdmission || cluster.Release.HasPodSecurityPolicy() {
		p.defaults.Enforce.Level = api.LevelPrivileged
	}
	for _, o := range objects {
		if o.GetAPIVersion() == "v1" && o.GetKind() == "Namespace" {
			p.labels[o.GetName()] = o.GetLabels()
		}
	}
	return p
}

// check only warns, since the namespace may get its label some other way.
func (p podSecurity) check(o Object, f *Findings) {
	if o.GetAPIVersion() == "v1" && o.GetKind() == "Namespace" {
		_, wrong := api.PolicyToEvaluate(o.GetLabels(), p.defaults)
		for _, err := range wrong {
			f.failf(o, "metadata.labels", "%v", err)
		}
	}
	template := podTemplate(o)
	if template == nil {
		return
	}
	levels, _ := api.PolicyToEvaluate(p.labels[namespaceOf(o)], p.defaults) // wrong labels are the namespace's mistake
	if result := policy.AggregateCheckResults(p.evaluator.EvaluatePod(levels.Enforce, &template.ObjectMeta, &template.Spec)); !result.Allowed {
		f.warnf(o, podField(o), "pod security in %s is %s, and refuses its pods for %s; ship that Namespace with the label %s: privileged",
			namespaceOf(o), levels.Enforce.Level, result.ForbiddenReason(), api.EnforceLevelLabel)
	}
}
