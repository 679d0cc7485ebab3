package butane

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	sigsyaml "sigs.k8s.io/yaml"

	"imgbuild/internal/config/spec"
	"imgbuild/internal/testkit"
)

const publicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB zoë@example.test"

var cleanFiles = map[string]string{
	"imgbuild.yaml": testkit.SpecHead + "kubernetes:\n  version: \"1.36\"\nnetwork:\n  provider: flannel\nbutane:\n  - site.bu\nmanifests:\n  - app.yaml\n",
	"site.bu": fcos + `passwd:
  users:
    - name: core
      ssh_authorized_keys_local: [key.pub]
storage:
  files:
    - path: /etc/a
      mode: 384
      contents:
        inline: "café\n"
    - path: /etc/b
      mode: 384
      contents:
        local: embedded
`,
	"app.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: app\ndata:\n  a: \"yes\"\n  b: \"yes\"\n",
	"key.pub":  publicKey + "\n",
}

const embedded = "\xef\xbb\xbfkept \r\nas it is\x00\xff"

// renderFiles renders the clean files, but for the one that is given, in a folder with an awkward name that is also the home.
func renderFiles(t *testing.T, name, text string) (*Config, error) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "my café")
	t.Setenv("HOME", dir)
	for other, clean := range cleanFiles {
		testkit.Write(t, dir, other, clean)
	}
	testkit.Write(t, dir, "embedded", embedded)
	testkit.Write(t, dir, name, text)
	s, problems := spec.Load(filepath.Join(dir, "imgbuild.yaml"))
	if problems != nil {
		return nil, append(problems, CheckUserFiles(s)...)
	}
	return Render(s, nil)
}

func TestFilesAsPeopleSaveThemGiveTheSameConfig(t *testing.T) {
	want, err := renderFiles(t, "key.pub", cleanFiles["key.pub"])
	require.NoError(t, err)
	require.Equal(t, embedded, fileIn(t, want, "/etc/b"))
	require.EqualValues(t, publicKey, want.merged.Passwd.Users[0].SSHAuthorizedKeys[0])
	requireSame := func(name, form, text string) {
		got, err := renderFiles(t, name, text)
		require.NoError(t, err, "%s: %s", name, form)
		require.Equal(t, string(want.Ignition), string(got.Ignition), "%s: %s", name, form)
	}

	for name, clean := range cleanFiles {
		crlf := strings.ReplaceAll(clean, "\n", "\r\n")
		utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
		require.NoError(t, err)
		forms := map[string]string{
			"byte-order mark": "\ufeff" + clean, "CRLF": crlf, "UTF-16": utf16,
			"trailing spaces": strings.ReplaceAll(clean, "\n", "  \n"), "no last newline": strings.TrimSpace(clean), "a comment": "# mine\n\n" + clean,
		}
		if name != "key.pub" {
			asJSON, err := sigsyaml.YAMLToJSON([]byte(clean))
			require.NoError(t, err)
			forms["leading ---"], forms["empty documents"] = "---\n"+clean, "---\n# none\n---\n"+clean+"---\n...\n"
			forms["JSON"], forms["JSON with tabs"] = string(asJSON), strings.ReplaceAll(string(asJSON), `,"`, ",\n\t\"")
		}
		for form, text := range forms {
			requireSame(name, form, text)
		}
	}

	for _, edit := range [][]string{
		{"imgbuild.yaml", `"1.36"`, "1.36"}, {"imgbuild.yaml", `"1.36"`, "v1.36"}, {"imgbuild.yaml", "flannel", "Flannel"},
		{"imgbuild.yaml", "site.bu", "~/site.bu"}, {"imgbuild.yaml", "network:", "images:\nos:\nnetwork:\n  mtu:"},
		{"imgbuild.yaml", "  provider: flannel", "  <<: [{provider: flannel}, {provider: calico}]"},
		{"site.bu", "storage:", "systemd:\nstorage:\n  links:"}, {"site.bu", "key.pub", "~/key.pub"},
		{"site.bu", "_local: [key.pub]", ":\n        - >\n          " + publicKey},
		{"site.bu", "- path: /etc/a", "- &private\n      path: /etc/a", "/etc/b\n      mode: 384", "/etc/b\n      <<: *private"},
		{"site.bu", `"café\n"`, "|\n          café"}, {"site.bu", "384", "0600"},
		{"app.yaml", `a: "yes"`, `a: &same "yes"`, `b: "yes"`, "b: *same"},
	} {
		text := strings.NewReplacer(edit[1:]...).Replace(cleanFiles[edit[0]])
		require.NotEqual(t, cleanFiles[edit[0]], text)
		requireSame(edit[0], edit[2], text)
	}
}

func TestUnknownKeysAreListedInTheFilesOrder(t *testing.T) {
	text, want := fcos, "^"
	for _, key := range strings.Fields("q w e r t z u i o p a s d f g h") {
		text, want = text+key+": 1\n", want+".*: "+key+": unknown key.*\n?"
	}
	_, err := renderFiles(t, "site.bu", text)
	require.Regexp(t, want+"$", err)
}

func TestMistakesPointIntoTheirFile(t *testing.T) {
	for _, c := range []struct {
		name, text string
		want       []string
	}{
		{"site.bu", "---\n---\n" + fcos + `grub: {users: [{name: a}]}
storage:
  files:
    - path: /usr/x
      Mode: 420
      overwite: true
    - path: /etc/containerd/config.toml
      path: /etc/y
`, []string{
			"site.bu:12:7: path: already set on line 11", "site.bu:5:7: grub is not supported", "site.bu:9:7: storage.files.0.Mode: unknown key; did you mean mode?",
			"site.bu:10:7: storage.files.0.overwite: unknown key; did you mean overwrite?", "site.bu:8:13: /usr/x would land", "site.bu:11:13: /etc/containerd/config.toml is also written",
		}},
		{"site.bu", fcos + "storage: {files: [{path: /etc/x, mode: rw}, {path: /etc/y, overwrite: 3}]}", []string{"site.bu:3:40: cannot unmarshal", "site.bu:3:71: cannot unmarshal"}},
		{"site.bu", fcos + "storage:\n  files:\n    - path: etc/x\n", []string{"site.bu:5:13: storage.files.0.path: path not absolute"}},
		{"site.bu", fcos + "storage:\n  files:\n  \t- path: /etc/x\n", []string{"site.bu:5:3: YAML takes no tab here"}},
		{"site.bu", "variant:\u00a0fcos\nversion: 1.6.0", []string{"site.bu:1:9: this is a no-break space"}},
		{"site.bu", fcos + "passwd: {users: [{name: Zoë M}]}", []string{`site.bu:3:25: "Zoë M" is no name for a user`}},
		{"site.bu", "#cloud-config\nruncmd: [a: b: c", []string{"site.bu:1:1: this is a cloud-init file"}},
		{"key.pub", "-----BEGIN OPENSSH PRIVATE KEY-----\nhush\n", []string{"site.bu:6:35: ssh_authorized_keys_local: line 1 of"}},
		{"app.yaml", "kind: Pod\n---\napiVersion: v1\nkind: Pod\nkind: Pod\nmetadata: {name: a}", []string{"app.yaml:1:1: an object needs", "app.yaml:5:1: kind: already set on line 4"}},
		{"imgbuild.yaml", testkit.SpecHead + "kuberentes: {}\nnetwork: {provider: flanel}\nkubernetes: {pod_cidr: a, version: 1.30}", []string{
			"imgbuild.yaml:3:1: kuberentes: unknown key; did you mean kubernetes?", "imgbuild.yaml:5:14: kubernetes.pod_cidr: unknown key; did you mean podCIDR?",
			`imgbuild.yaml:5:36: kubernetes.version: "1.30" is not`, `imgbuild.yaml:4:21: network.provider: "flanel" is not known; did you mean flannel?`,
		}},
	} {
		_, err := renderFiles(t, c.name, c.text)
		require.Error(t, err, c.text)
		lines := strings.Split(err.Error(), "\n")
		require.Len(t, lines, len(c.want), err)
		for i, want := range c.want {
			require.Contains(t, lines[i], string(os.PathSeparator)+want)
		}
		require.NotContains(t, err.Error(), "hush")
	}
}
