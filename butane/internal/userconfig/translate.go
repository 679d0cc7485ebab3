// Package userconfig translates users' Butane files and refuses what this OS cannot honour.
package userconfig

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	butane "github.com/coreos/butane/config"
	"github.com/coreos/butane/config/common"
	ignition "github.com/coreos/ignition/v2/config/v3_5"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"go.yaml.in/yaml/v3"

	"imgbuild/internal/fault"
	"imgbuild/internal/yamlfile"
)

// File is one translated Butane file.
type File struct {
	Name   string
	Config types.Config
	root   *yaml.Node
}

// Translate is strict: a warning is a mistake. Local files are read from the file's own folder.
func Translate(name string, source []byte) (types.Config, fault.Problems) {
	// Uncompressed, because gzip's output changes with the Go release.
	options := common.TranslateOptions{FilesDir: filepath.Dir(name), NoResourceAutoCompression: true}
	translated, report, err := butane.TranslateBytes(source, common.TranslateBytesOptions{TranslateOptions: options})
	var problems fault.Problems
	for _, entry := range report.Entries {
		at := fault.Position{File: name}
		if start := entry.Marker.StartP; start != nil {
			at.Line, at.Column = int(start.Line), int(start.Column)
		}
		problems.Addf(at, "%s: %s", strings.TrimPrefix(entry.Context.String(), "$."), entry.Message)
	}
	if problems != nil {
		return types.Config{}, problems
	}
	if err != nil {
		return types.Config{}, fault.Problems{yamlfile.Problem(name, err)}
	}
	config, report, err := ignition.ParseCompatibleVersion(translated)
	if err != nil {
		problems.Addf(fault.Position{File: name}, "%v; use a stable Butane version %s", err, report)
	}
	return config, problems
}

// Load reads a user's file and reports every mistake in it.
func Load(name string, listedAt fault.Position) (file File, problems fault.Problems) {
	file.Name = name
	source, err := os.ReadFile(name)
	if err != nil {
		problems.Addf(listedAt, "butane: %v; paths are relative to the spec", err)
		return file, problems
	}
	if file.root, problems = yamlfile.ParseOne(name, source); problems != nil {
		return file, problems
	}
	if err := checkVariant(file.root, source); err != nil {
		problems.Addf(file.atKey("variant"), "%v", err)
		return file, problems
	}
	if problems = file.refusedSections(); problems != nil {
		return file, problems
	}
	if file.Config, problems = Translate(name, source); problems != nil {
		return file, problems
	}
	return file, file.refusedEntries()
}

func checkVariant(root *yaml.Node, source []byte) error {
	const start = "start it with `variant: fcos` and `version: 1.6.0`"
	switch variant := yamlfile.Lookup(root, "variant"); {
	case strings.Contains(string(source[:min(len(source), 32)]), "#cloud-config"):
		return errors.New("this is a cloud-init file; write it as Butane, and " + start)
	case variant == nil && yamlfile.Lookup(root, "ignition", "version") != nil:
		return errors.New("this is an Ignition config; give the Butane file that it came from")
	case variant == nil:
		return errors.New("this is no Butane file; " + start)
	case variant.Value != "fcos" && variant.Value != "flatcar":
		return fmt.Errorf("the variant %q is not supported; use fcos or flatcar", variant.Value)
	}
	return nil
}

func (f File) at(node *yaml.Node) fault.Position {
	if node == nil {
		return fault.Position{File: f.Name}
	}
	return yamlfile.At(f.Name, node)
}

func (f File) atKey(keys ...string) fault.Position { return f.at(yamlfile.Lookup(f.root, keys...)) }

// At is where the file first has the text, such as a path or a unit's name.
func (f File) At(text string) fault.Position { return f.at(yamlfile.FindValue(f.root, text)) }
