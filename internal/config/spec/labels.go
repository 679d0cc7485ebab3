package spec

import (
	"errors"
	"maps"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Taint is a node taint in kubectl's syntax, key=value:Effect.
type Taint struct{ corev1.Taint }

var taintPattern = regexp.MustCompile(`^([^=:]+)(?:=([^:]*))?:(NoSchedule|PreferNoSchedule|NoExecute)$`)

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Taint) UnmarshalText(text []byte) error {
	parts := taintPattern.FindStringSubmatch(string(text))
	if parts == nil || labelProblems(parts[1], parts[2]) != nil {
		return errors.New("no taint")
	}
	t.Taint = corev1.Taint{Key: parts[1], Value: parts[2], Effect: corev1.TaintEffect(parts[3])}
	return nil
}

func labelProblems(key, value string) []string {
	return slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(value))
}

func (c *checker) checkLabels(key string, labels map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		if problems := labelProblems(name, labels[name]); problems != nil {
			c.failf(key+"."+name, "%s", problems[0])
		}
	}
}

// identity is what the API server allows a node only one taint of.
func (t Taint) identity() corev1.Taint { return corev1.Taint{Key: t.Key, Effect: t.Effect} }

func (c *checker) checkTaints(key string, taints *[]Taint) {
	first := map[corev1.Taint]Taint{}
	for i, taint := range *taints {
		if earlier, repeated := first[taint.identity()]; !repeated {
			first[taint.identity()] = taint
		} else if earlier != taint {
			c.failf(item(key, i), "%s has the key and effect of %s; keep one", taint.ToString(), earlier.ToString())
		}
	}
	*taints = withoutRepeats(*taints, func(taint Taint) Taint { return taint })
}
