package main

import (
	"regexp"

	"github.com/spf13/cobra"

	"imgbuild/images"
	"imgbuild/internal/app/operate"
)

func (a *app) diffCommand() *cobra.Command {
	return &cobra.Command{
		Use: "diff OLD NEW", Short: "Show which packages, images, files and config differ between two images", Args: cobra.ExactArgs(2),
		Example: "  imgbuild diff old/node.raw out/node.raw",
		RunE: func(command *cobra.Command, args []string) error {
			difference, err := images.Diff(command.Context(), args[0], args[1])
			if err != nil {
				return err
			}
			return show(a, difference, func() {
				if difference.Same {
					a.printf("the images are the same")
				}
				a.printDescribedChanges(difference)
				a.printChanges("files", difference.Files)
				a.printChanges("files in the initramfs", difference.Initramfs)
			})
		},
	}
}

// printDescribedChanges leaves out the files.
func (a *app) printDescribedChanges(difference *images.Difference) {
	a.printChanges("settings", difference.Settings)
	a.printChanges("components", difference.Components)
	a.printChanges("packages", difference.Packages)
	a.printChanges("container images", difference.Images)
	a.printChanges("config", difference.Config)
}

var longDigest = regexp.MustCompile(`(sha256:[0-9a-f]{12})[0-9a-f]{52}`)

func (a *app) printChanges(title string, changes []images.Change) {
	if len(changes) > 0 {
		a.printf("%s:", title)
	}
	for _, change := range changes {
		short := func(text string) string { return operate.Printable(longDigest.ReplaceAllString(text, "$1")) }
		before, after := short(change.Old), short(change.New)
		change.Name = operate.Printable(change.Name) // it may have come from a node
		switch {
		case before == "":
			a.printf("  + %s: %s", change.Name, after)
		case after == "":
			a.printf("  - %s: %s", change.Name, before)
		default:
			a.printf("  ~ %s: %s -> %s", change.Name, before, after)
		}
	}
}
