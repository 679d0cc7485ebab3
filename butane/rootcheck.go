package butane

import (
	"path"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/butane/internal/userconfig"
	"imgbuild/internal/build/fault"
	"imgbuild/internal/build/fstree"
)

// CheckAgainst compares the user's Butane files with the root file system, and refuses what would fail at boot: a
// group, owner, shell or unit that the root lacks, or a file that it already has.
func (c *Config) CheckAgainst(root *fstree.Tree) error {
	users, err := accountNames(root, "/etc/passwd")
	if err != nil {
		return err
	}
	groups, err := accountNames(root, "/etc/group")
	if err != nil {
		return err
	}
	for _, user := range c.merged.Passwd.Users {
		users, groups = append(users, user.Name), append(groups, user.Name)
	}
	for _, group := range c.merged.Passwd.Groups {
		groups = append(groups, group.Name)
	}
	written, _ := writtenPaths(c.merged)
	var problems fault.Problems
	for _, file := range c.user.butane {
		check := rootCheck{file, root, users, groups, written, &problems}
		check.accounts()
		check.files()
		check.units()
	}
	return problems.Err()
}

func accountNames(root *fstree.Tree, database string) (names []string, err error) {
	data, err := root.ReadFile(database)
	for line := range strings.Lines(string(data)) {
		name, _, _ := strings.Cut(line, ":")
		names = append(names, name)
	}
	return names, err
}

// rootCheck checks one of the user's Butane files against the root file system.
type rootCheck struct {
	userconfig.File
	root                   *fstree.Tree
	users, groups, written []string
	problems               *fault.Problems
}

func (c rootCheck) require(kind string, known []string, name *string) {
	if name != nil && *name != "" && !slices.Contains(known, *name) && strings.Trim(*name, "0123456789") != "" {
		c.problems.Addf(c.At(*name), "this OS has no %s %s; add it under passwd.%[1]ss (administrators are in the group sudo)", kind, *name)
	}
}

func (c rootCheck) has(name string) bool {
	return c.root.Get(name) != nil || slices.Contains(c.written, name)
}

func (c rootCheck) accounts() {
	for _, user := range c.Config.Passwd.Users {
		c.require("group", c.groups, user.PrimaryGroup)
		for _, group := range user.Groups {
			c.require("group", c.groups, new(string(group)))
		}
		if user.Shell != nil && *user.Shell != "" && !c.has(*user.Shell) {
			c.problems.Addf(c.At(*user.Shell), "this OS has no shell %s; add its package to os.packages", *user.Shell)
		}
	}
	for _, entry := range userconfig.Entries(c.Config) {
		c.require("user", c.users, entry.User.Name)
		c.require("group", c.groups, entry.Group.Name)
	}
}

func (c rootCheck) files() {
	refuseExisting := func(entry types.Node) {
		if c.root.Get(entry.Path) != nil && (entry.Overwrite == nil || !*entry.Overwrite) {
			c.problems.Addf(c.At(entry.Path), "%s is already in the image; set `overwrite: true` to replace it", entry.Path)
		}
	}
	for _, file := range c.Config.Storage.Files {
		if file.Contents.Source != nil {
			refuseExisting(file.Node)
		}
	}
	for _, link := range c.Config.Storage.Links {
		refuseExisting(link.Node)
	}
}

func (c rootCheck) units() {
	for _, unit := range c.Config.Systemd.Units {
		template := unit.Name
		if prefix, _, isInstance := strings.Cut(unit.Name, "@"); isInstance {
			template = prefix + "@" + path.Ext(unit.Name)
		}
		exists := c.has(path.Join(unitDir, unit.Name)) || c.has(path.Join(unitDir, template)) || c.has("/usr/lib/systemd/system/"+template)
		if unit.Enabled != nil && *unit.Enabled && !exists {
			c.problems.Addf(c.At(unit.Name), "this OS has no unit %s to enable; give its contents, or add its package to os.packages", unit.Name)
		}
	}
}
