package debian

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"imgbuild/internal/build/fault"
	"imgbuild/internal/build/tool"
)

// Mirrors are the URLs of Debian's main and security archives. An empty one is taken from the host's apt sources.
type Mirrors struct{ Main, Security string }

var debianSuites = []string{"oldstable", "stable", "testing", "unstable", "sid", "bullseye", "bookworm", "trixie", "forky"}

func (m Mirrors) withHostDefaults(ctx context.Context) (Mirrors, error) {
	if m.Main != "" && m.Security != "" {
		return m, nil
	}
	out, err := tool.Run(tool.AptGet.Command(ctx, "indextargets", "--no-release-info",
		"--format", "$(REPO_URI) $(RELEASE) $(COMPONENT)", "Identifier: Packages"))
	if err != nil {
		return m, err
	}
	hosts := pickMirrors(string(out))
	m = Mirrors{cmp.Or(m.Main, hosts.Main), cmp.Or(m.Security, hosts.Security)}
	if m.Main == "" || m.Security == "" {
		return m, fault.Inputf("this host's apt sources do not name both of Debian's archives; set os.mirror and os.securityMirror in the spec")
	}
	return m, nil
}

// pickMirrors prefers a source with an -updates suite: other vendors' archives
// borrow Debian's suite names, but not that one.
func pickMirrors(targets string) (m Mirrors) {
	var plain string
	for line := range strings.Lines(targets) {
		fields := strings.Fields(line)
		if len(fields) != 3 || fields[2] != "main" {
			continue
		}
		suite, pocket, _ := strings.Cut(fields[1], "-")
		if !slices.Contains(debianSuites, suite) {
			continue
		}
		switch pocket {
		case "":
			plain = cmp.Or(plain, fields[0])
		case "updates":
			m.Main = cmp.Or(m.Main, fields[0])
		case "security":
			m.Security = cmp.Or(m.Security, fields[0])
		}
	}
	m.Main = cmp.Or(m.Main, plain)
	return m
}
