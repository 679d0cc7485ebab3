package spec_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"imgbuild/internal/config/spec"
	"imgbuild/internal/testkit"
)

func withNodes(count int) string {
	var text strings.Builder
	text.WriteString(testkit.SpecHead + "cluster: {endpoint: a.test}\nnodes:\n- {name: cp, role: controller, address: 192.0.2.1}\n")
	for i := range count - 1 {
		fmt.Fprintf(&text, "- {name: w%d, mac: '52:54:00:00:%02x:%02x'}\n", i, i>>8, i&255)
	}
	return text.String()
}

func TestLimits(t *testing.T) {
	laughs := "a0: &a0 [x, x]\n"
	for i := range 40 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	require.Empty(t, problemsIn(t, withNodes(5000)))
	for text, want := range map[string]string{
		withNodes(5001):                "nodes: has 5001 entries, and the limit is 5000",
		strings.Repeat("# a\n", 5<<20): "larger than the limit of 16 MiB",
		laughs:                         "more than 1000000 values",
		"a: " + strings.Repeat("[", 300) + strings.Repeat("]", 300): "nests deeper than 200 levels",
		strings.Repeat("name: a\n", 100000):                         "and more mistakes from here on",
	} {
		require.Contains(t, problemsIn(t, text), want)
	}
}

func examples(tb testing.TB) (texts [][]byte) {
	tb.Helper()
	files, err := filepath.Glob("../../../examples/*/imgbuild.yaml")
	require.NoError(tb, err)
	for _, file := range append(files, "../../../butane/testdata/settings/imgbuild.yaml") {
		texts = append(texts, []byte(testkit.Read(tb, file)))
	}
	return texts
}

// Whatever is read is either a whole spec, or mistakes that each name the file.
func FuzzLoad(f *testing.F) {
	testkit.Seed(f, 300, append(examples(f), []byte(withNodes(3)+"netboot: {install: {minGB: 1}}\npublish: {aws: {kmsKeys: ['arn:aws:kms:a:1:key/b'], tags: {a: b}}}"))...)
	f.Fuzz(func(t *testing.T, text []byte) {
		file := testkit.Write(t, t.TempDir(), "s.yaml", string(text))
		s, problems := spec.Load(file)
		for _, problem := range problems {
			require.Equal(t, file, problem.File, problem.Message)
			require.NotEmpty(t, problem.Message)
		}
		if problems == nil {
			require.NotEmpty(t, s.Release.Version)
			require.True(t, s.Kubernetes.ServiceCIDR.Contains(s.Kubernetes.DNS.Address))
			_, err := json.Marshal(s)
			require.NoError(t, err)
		}
	})
}

func TestSchemaTakesTheExamplesAndNoUnknownKey(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, spec.WriteStarter(dir+"/imgbuild.yaml"))
	starter := testkit.Read(t, dir, "imgbuild.yaml")
	link, _, _ := strings.Cut(strings.TrimPrefix(starter, "# yaml-language-server: $schema="), "\n")
	var schema jsonschema.Schema
	require.NoError(t, json.Unmarshal([]byte(testkit.Read(t, dir, link)), &schema))
	resolved, err := schema.Resolve(nil)
	require.NoError(t, err)
	validate := func(text string) error {
		var document any // the validator takes no other
		require.NoError(t, yaml.Unmarshal([]byte(text), &document))
		return resolved.Validate(document)
	}
	for _, text := range append(examples(t), []byte(starter), []byte(withNodes(2)+"- w9\nimages: [nginx]\nos:")) {
		require.NoError(t, validate(string(text)), "%s", text)
	}
	for _, rest := range []string{"colour: red", "network: {mtu: high}", "nodes: [{rack: a}]", "butane: a.bu"} {
		require.Error(t, validate(testkit.SpecHead+rest), rest)
	}
	require.Contains(t, schema.Properties["network"].Properties["provider"].Examples, "calico")
}
