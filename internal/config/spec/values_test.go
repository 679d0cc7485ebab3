package spec_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/config/spec"
	"imgbuild/internal/testkit"
)

func TestWholeNumbers(t *testing.T) {
	for _, written := range []string{"7", `"7"`, "7.0", "07", "0x7"} {
		require.Equal(t, 7, testkit.Spec(t, t.TempDir(), "revision: "+written).Revision, written)
	}
	require.Empty(t, problemsIn(t, "version: '1'\nname: demo"))
	for written, want := range map[string]string{
		"2.5": "is not a whole number", "0.5": "is not a whole number", `"1.9"`: "is not a whole number", `""`: "is not a whole number",
		".inf": "is not a whole number", "1e30": "is not a whole number", "true": "is not a whole number", "010": "the octal number for 8",
	} {
		require.Regexp(t, "^s.yaml:3:11: revision: .*"+want, problemsIn(t, testkit.SpecHead+"revision: "+written), written)
	}
}

func TestConfigMeansWhatItDoesToTheKubelet(t *testing.T) {
	for written, want := range map[string]string{
		`{a: off, b: no, c: Yes, d: "off", y: 2026-01-01, e: 1.5, f: [on]}`: `{"a":false,"b":false,"c":true,"d":"off","e":1.5,"f":[true],"y":"2026-01-01"}`,
		`{authentication: , eviction: {hard: }, list: [~], maxPods: 9}`:     `{"maxPods":9}`,
		`{clusterDNS: [], featureGates: {}}`:                                `{"clusterDNS":[],"featureGates":{}}`,
		`{authentication: }`:                                                ``,
	} {
		require.Equal(t, want, string(testkit.Spec(t, t.TempDir(), "kubernetes: {kubelet: {config: "+written+"}}").Kubernetes.Kubelet.Config))
	}
}

func TestEmptyAndRepeatedEntriesAreLeftOut(t *testing.T) {
	s := testkit.Spec(t, t.TempDir(), `
manifests: [~]
kubernetes:
  nodeLabels: {empty: }
  nodeTaints: ["a=b:NoSchedule", ~, "a=b:NoSchedule", "a=c:NoExecute"]
  apiServer: {flags: {authorization-mode: , blank: ""}, mounts: [/var/log/a, /var/log/a]}
  kubelet: {config: {clusterDNS: null}}
os:
  registryMirrors: [{registry: quay.io, url: "https://a.test"}, {registry: quay.io, url: "HTTPS://a.test"}, {registry: gcr.io, url: "https://a.test"}]
mirrors: [{from: quay.io, to: a.test}, {from: quay.io/, to: b.test}]
`)
	k := s.Kubernetes
	require.Empty(t, s.Manifests)
	require.Equal(t, map[string]string{"empty": ""}, k.NodeLabels)
	require.Len(t, k.NodeTaints, 2)
	require.Equal(t, spec.Component{Flags: map[string]string{"blank": ""}, Mounts: []string{"/var/log/a"}}, k.APIServer)
	require.Len(t, s.OS.RegistryMirrors, 2)
	require.Regexp(t, `(?s):8:23: kubernetes.apiServer.flags.authorization-mode has no value.*:9:34: kubernetes.kubelet.config.clusterDNS: null changes nothing.*`+
		`:12:40: mirrors.1 is never used`, strings.Join(s.Warnings, "\n"))
	require.Contains(t, problemsIn(t, testkit.SpecHead+`kubernetes: {nodeTaints: ["a=b:NoSchedule", "a=c:NoSchedule"]}`), "nodeTaints.1: a=c:NoSchedule has the key and effect of a=b")
}

func TestJSONIsReadAsJSON(t *testing.T) {
	head := `{"version": 1, "name": "demo",` + "\n\t"
	long := strings.Repeat("k", 1100)
	s, problems := spec.Load(testkit.Write(t, t.TempDir(), "s.json", head+`"kubernetes"`+"\n"+`: {"kubelet": {"flags": {"`+long+`": "a\/b \ud83d\ude80 \ufffd`+" \u0085 \x7f"+`"}}}}`))
	require.Empty(t, problems)
	require.Equal(t, "a/b 🚀 \ufffd \u0085 \x7f", s.Kubernetes.Kubelet.Flags[long])
	for rest, want := range map[string]string{
		`"é": [], "revision": 1.5}`: "s.yaml:2:23: revision: \"1.5\" is not",
		`"name": "again"}`:          "s.yaml:2:2: name: already set on line 1",
		`"sources": "\ud83d"}`:      "s.yaml:2:13: this text has a \\u escape that is half of a surrogate pair",
		`"a": ` + strings.Repeat("[", 300) + strings.Repeat("]", 300) + "}": "nests deeper than 200 levels",
	} {
		require.Contains(t, problemsIn(t, head+rest), want)
	}
}

func TestPodsSentPastCoreDNSAreWarnedOf(t *testing.T) {
	for address, warns := range map[string]bool{"10.96.0.10": false, "169.254.20.10": true} {
		s := testkit.Spec(t, t.TempDir(), "kubernetes: {kubelet: {config: {clusterDNS: ["+address+"]}}}")
		require.Equal(t, warns, strings.Contains(strings.Join(s.Warnings, ""), "clusterDNS sends pods"), address)
	}
}
