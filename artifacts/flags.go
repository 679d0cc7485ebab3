package artifacts

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"

	"imgbuild/internal/build/fault"
	"imgbuild/internal/build/fstree"
	"imgbuild/internal/config/catalog"
	"imgbuild/internal/contract/components"
)

// flagRefusal matches what the programs' flag parsers say. Any other failure may be the build host's.
var flagRefusal = regexp.MustCompile(`(unknown flag|invalid argument|flag provided but not defined|invalid (boolean )?value).*`)

// checkFlags has each baked program parse the user's flags. With --version it then exits, and starts nothing.
func (p *Plan) checkFlags(ctx context.Context, baked programs) error {
	var problems fault.Problems
	for _, settings := range p.spec.Kubernetes.ComponentSettings() {
		name := string(settings.Program)
		program := cmp.Or(baked.kubernetes.Stat(path.Join(catalog.KubernetesBinDir, name)), baked.host.Stat("/usr/bin/"+name))
		if settings.Program == components.Etcd {
			program = baked.etcd
		}
		if program == nil || len(settings.Flags) == 0 {
			continue
		}
		refusals, err := p.tryFlags(ctx, singleFile("/"+name, program), name, settings.Flags)
		if err != nil {
			return err
		}
		for _, flag := range slices.Sorted(maps.Keys(refusals)) {
			problems.Addf(p.spec.At(settings.Key+".flags."+flag), "%s.flags.%s: the image's %s would not start: %s", settings.Key, flag, name, refusals[flag])
		}
	}
	return problems.Err()
}

// tryFlags returns why the program refuses each flag that it does.
func (p *Plan) tryFlags(ctx context.Context, tree *fstree.Tree, name string, flags map[string]string) (refusals map[string]string, err error) {
	data, err := p.store.DeriveBytes(ctx, []string{"try flags", tree.Fingerprint(), fmt.Sprintf("%q", flags)}, func() ([]byte, error) {
		dir, err := p.store.TempDir()
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(dir)
		if err := tree.Extract(dir); err != nil {
			return nil, err
		}
		found := map[string]string{}
		for flag, value := range flags {
			cmd := exec.CommandContext(ctx, filepath.Join(dir, name), "--"+flag+"="+value, "--version")
			cmd.Dir, cmd.Env = dir, []string{}
			if said, err := cmd.CombinedOutput(); err != nil && flagRefusal.Match(said) {
				found[flag] = string(flagRefusal.Find(said))
			}
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		return json.Marshal(found)
	})
	if err == nil {
		err = json.Unmarshal(data, &refusals)
	}
	return refusals, err
}
