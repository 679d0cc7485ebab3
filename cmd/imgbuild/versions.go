package main

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"imgbuild/images/publish"
	"imgbuild/images/publish/aws"
	"imgbuild/images/publish/azure"
)

// versionsAction lists or removes published versions, and returns them.
type versionsAction func(ctx context.Context, p *publishFlags, names []string) ([]publish.Version, error)

// addCloud gives a command the subcommand for one cloud.
func (a *app) addCloud(parent *cobra.Command, use, example string, act versionsAction) *publishFlags {
	command := &cobra.Command{Use: use, Short: parent.Short, Example: "  imgbuild publish " + example}
	p := a.newPublishFlags(command)
	command.RunE = func(_ *cobra.Command, names []string) error {
		if err := a.loadPublishSettings(p); err != nil {
			return err
		}
		p.settings.Azure.Definition = cmp.Or(p.settings.Azure.Definition, p.image)
		versions, err := act(command.Context(), p, names)
		if err != nil {
			return err
		}
		if p.options.DryRun {
			a.log.Printf("would remove %d", len(versions))
		}
		return show(a, versions, func() {
			for _, v := range versions {
				a.printf("%s  %.19s  %s  %s", v.Created.UTC().Format(time.DateTime), v.Digest, v.Name, strings.Join(slices.Sorted(maps.Keys(v.IDs)), ","))
			}
		})
	}
	parent.AddCommand(command)
	return p
}

func (a *app) publishListCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "list", Short: "List the versions that imgbuild published, oldest first", Args: cobra.NoArgs, RunE: showHelp,
		Example: "  imgbuild publish list aws",
	}
	a.addCloud(command, "aws", "list aws --region eu-west-1", func(ctx context.Context, p *publishFlags, _ []string) ([]publish.Version, error) {
		return aws.List(ctx, p.settings.AWS, p.options)
	}).addAWSRegions()
	a.addCloud(command, "azure", "list azure --json", func(ctx context.Context, p *publishFlags, _ []string) ([]publish.Version, error) {
		return azure.List(ctx, p.settings.Azure, p.options)
	}).addAzureDefinition()
	for _, cloud := range command.Commands() {
		cloud.Args = cobra.NoArgs
	}
	return command
}

func (a *app) publishRemoveCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "remove", Short: "Remove versions that imgbuild published, with their snapshots", Args: cobra.NoArgs, RunE: showHelp,
		Example: "  imgbuild publish remove aws --keep 3 --dry-run",
	}
	var keep int
	onAWS := a.addCloud(command, "aws [NAME...]", "remove aws --keep 3", func(ctx context.Context, p *publishFlags, names []string) ([]publish.Version, error) {
		return aws.Remove(ctx, p.settings.AWS, publish.Selection{Names: names, Image: p.image, Keep: keep}, p.options)
	})
	onAzure := a.addCloud(command, "azure [VERSION...]", "remove azure 1.35.0", func(ctx context.Context, p *publishFlags, names []string) ([]publish.Version, error) {
		return azure.Remove(ctx, p.settings.Azure, publish.Selection{Names: names, Keep: keep}, p.options)
	})
	onAWS.addAWSRegions()
	onAzure.addAzureDefinition()
	for _, p := range []*publishFlags{onAWS, onAzure} {
		p.command.Flags().IntVar(&keep, "keep", 0, "remove all of the image's versions but so many of the newest")
		p.command.Flags().BoolVar(&p.options.DryRun, "dry-run", false, "list what would be removed, and remove nothing")
	}
	return command
}
