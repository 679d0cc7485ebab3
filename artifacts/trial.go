package artifacts

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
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

// checkSettings has each baked program read the user's flags and config, in ways that start nothing.
func (p *Plan) checkSettings(ctx context.Context, baked programs) error {
	var problems fault.Problems
	for _, settings := range p.spec.Kubernetes.ComponentSettings() {
		name := string(settings.Program)
		program := cmp.Or(baked.kubernetes.Stat(path.Join(catalog.KubernetesBinDir, name)), baked.host.Stat("/usr/bin/"+name))
		if settings.Program == components.Etcd {
			program = baked.etcd
		}
		if program == nil {
			continue
		}
		refuse := func(key, reason string) {
			problems.Addf(p.spec.At(settings.Key+key), "%s%s: the image's %s would not start: %s", settings.Key, key, name, reason)
		}
		flags, runs := slices.Sorted(maps.Keys(settings.Flags)), [][]string{}
		for _, flag := range flags {
			runs = append(runs, []string{"--" + flag + "=" + settings.Flags[flag], "--version"})
		}
		config, arguments, err := configTrial(settings, p.spec.Release)
		if err != nil {
			return err
		}
		if config != nil {
			runs = append(runs, arguments)
		}
		said, err := p.try(ctx, program, name, config, runs)
		if err != nil {
			return err
		}
		for i, flag := range flags {
			if reason := flagRefusal.FindString(said[i]); reason != "" {
				refuse(".flags."+flag, reason)
			}
		}
		if config != nil {
			refusals, ignored := judgeConfig(said[len(flags)])
			for _, reason := range refusals {
				refuse(".config", reason)
			}
			if ignored != "" {
				p.log.Warnf("%s: %s.config: the image's %s would ignore a key: %s", p.spec.At(settings.Key+".config"), settings.Key, name, ignored)
			}
		}
	}
	return problems.Err()
}

// try runs the program with each list of arguments, beside its config, and returns what each run said if it failed.
func (p *Plan) try(ctx context.Context, program *fstree.Node, name string, config []byte, runs [][]string) (said []string, err error) {
	if len(runs) == 0 {
		return nil, nil
	}
	tree := singleFile("/"+name, program)
	data, err := p.store.DeriveBytes(ctx, []string{"try", tree.Fingerprint(), fmt.Sprintf("%q %q", config, runs)}, func() ([]byte, error) {
		dir, err := p.store.TempDir()
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(dir)
		if err := errors.Join(tree.Extract(dir), os.WriteFile(filepath.Join(dir, trialConfig), config, 0o600)); err != nil {
			return nil, err
		}
		outputs := make([]string, len(runs))
		for i, arguments := range runs {
			cmd, err := p.command(ctx, filepath.Join(dir, name), arguments...)
			if err != nil {
				return nil, err
			}
			cmd.Dir, cmd.Env = dir, []string{}
			if out, err := cmd.CombinedOutput(); err != nil {
				outputs[i] = string(out)
			}
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		return json.Marshal(outputs)
	})
	if err == nil {
		err = json.Unmarshal(data, &said)
	}
	return said, err
}
