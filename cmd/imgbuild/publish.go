package main

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"imgbuild/images/publish"
	"imgbuild/images/publish/aws"
	"imgbuild/images/publish/azure"
	"imgbuild/internal/build/fault"
	"imgbuild/internal/config/spec"
)

// publishMemory is the Go runtime's soft memory limit. Without one, garbage piles up during an upload on a busy host.
const publishMemory = 150 << 20

// publishFlags holds the spec's publish settings, and the flags that override them.
type publishFlags struct {
	command   *cobra.Command
	settings  spec.Publish
	gate      publish.Gate
	options   publish.Options
	overrides []func()
	// image is the spec's name, if there is a spec.
	image string
}

// setting defines a flag that, if given, replaces a setting.
func setting[T any](p *publishFlags, define func(*T, string, T, string), into *T, name, usage string) {
	var given, none T
	define(&given, name, none, usage)
	p.overrides = append(p.overrides, func() {
		if p.command.Flags().Changed(name) {
			*into = given
		}
	})
}

func (p *publishFlags) addTags(into *map[string]string) {
	given := p.command.Flags().StringToString("tag", nil, "a tag as name=value, added to the spec's")
	p.overrides = append(p.overrides, func() {
		tags := map[string]string{}
		maps.Copy(tags, *into)
		maps.Copy(tags, *given)
		*into = tags
	})
}

func (a *app) newPublishFlags(command *cobra.Command) *publishFlags {
	return &publishFlags{command: command, options: publish.Options{Parallel: publish.DefaultParallel, Pause: time.Second, Log: a.log}}
}

func (p *publishFlags) addAWSRegions() {
	flags, s := p.command.Flags(), &p.settings.AWS
	setting(p, flags.StringVar, &s.Region, "region", "the region of the upload (default the AWS configuration's)")
	setting(p, flags.StringSliceVar, &s.CopyTo, "copy-to", "more regions")
}

func (p *publishFlags) addAzureDefinition() {
	flags, s := p.command.Flags(), &p.settings.Azure
	setting(p, flags.StringVar, &s.Cloud, "cloud", "public, government, china, or the URL of a Resource Manager")
	setting(p, flags.StringVar, &s.Subscription, "subscription", "its id (default AZURE_SUBSCRIPTION_ID)")
	setting(p, flags.StringVar, &s.ResourceGroup, "resource-group", "an existing group, for the gallery and the temporary disk")
	setting(p, flags.StringVar, &s.Gallery, "gallery", "the gallery's name")
	setting(p, flags.StringVar, &s.Definition, "definition", "the image definition (default the image's name)")
}

func (a *app) newPublisher(command *cobra.Command, run func(context.Context, *publish.Source, *publishFlags) error) *publishFlags {
	p := a.newPublishFlags(command)
	flags := command.Flags()
	flags.BoolVar(&p.options.DryRun, "dry-run", false, "check everything and say what would be made, but make nothing")
	flags.IntVar(&p.options.Parallel, "parallel", publish.DefaultParallel, "how many blocks to upload at once")
	addGate(command, &p.gate)
	flags.BoolVar(&p.gate.AllowNodeConfig, "allow-node-config", false, "publish an image with an embedded node config")
	command.Args = cobra.ExactArgs(1)
	command.RunE = func(_ *cobra.Command, args []string) error {
		if err := a.loadPublishSettings(p); err != nil {
			return err
		}
		if os.Getenv("GOMEMLIMIT") == "" {
			debug.SetMemoryLimit(publishMemory)
		}
		source, err := publish.Open(command.Context(), args[0], p.gate)
		if err != nil {
			return err
		}
		defer source.Close()
		return run(command.Context(), source, p)
	}
	return p
}

// loadPublishSettings reads the spec's settings and applies the flags. A missing spec is an error only if --file names it.
func (a *app) loadPublishSettings(p *publishFlags) error {
	if _, err := os.Stat(a.specFile); !errors.Is(err, fs.ErrNotExist) || p.command.Flags().Changed("file") {
		s, problems := spec.Load(a.specFile)
		if problems != nil {
			return problems
		}
		p.settings, p.image = s.Publish, s.Name
	}
	for _, override := range p.overrides {
		override()
	}
	problems := p.settings.Check()
	if p.options.Parallel < 1 || p.options.Parallel > publish.MaxParallel {
		problems.Addf(fault.Position{}, "--parallel takes 1 to %d", publish.MaxParallel)
	}
	return problems.Err()
}

func (a *app) publishCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "publish", Short: "Publish a tested image to a cloud", Args: cobra.NoArgs, RunE: showHelp,
		Example: "  imgbuild publish aws out/node.raw --region eu-west-1",
	}
	command.AddCommand(a.publishAWSCommand(), a.publishAzureCommand(), a.publishListCommand(), a.publishRemoveCommand())
	return command
}

func (a *app) publishAWSCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "aws IMAGE", Short: "Make an AMI, and print each region with its id",
		Example: "  imgbuild publish aws out/node.raw --region eu-west-1 --copy-to us-east-1 --json",
	}
	p := a.newPublisher(command, func(ctx context.Context, source *publish.Source, p *publishFlags) error {
		result, err := aws.Publish(ctx, source, p.settings.AWS, p.options)
		if err != nil {
			return err
		}
		// Flat, as Terraform's external data source wants it.
		flat := map[string]string{"name": result.Name, "digest": result.Digest.String()}
		maps.Copy(flat, result.AMIs)
		return show(a, flat, func() {
			for _, region := range slices.Sorted(maps.Keys(result.AMIs)) {
				a.printf("%s %s", region, result.AMIs[region])
			}
		})
	})
	flags, s := command.Flags(), &p.settings.AWS
	setting(p, flags.StringVar, &s.Name, "name", "the AMI's name (default the image's name, Kubernetes version and digest)")
	p.addAWSRegions()
	setting(p, flags.StringSliceVar, &s.ShareWith, "share-with", "accounts that may launch it")
	setting(p, flags.BoolVar, &s.Encrypted, "encrypted", "encrypt it, with the account's default key unless --kms-key names one")
	setting(p, flags.StringSliceVar, &s.KMSKeys, "kms-key", "the ARN of the key for a region")
	setting(p, flags.IntVar, &s.DiskGiB, "disk-gib", "the size of an instance's boot volume (default 20 for most images)")
	p.addTags(&s.Tags)
	return command
}

func (a *app) publishAzureCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "azure IMAGE", Short: "Make an image version in a Compute Gallery, and print its id",
		Example: "  imgbuild publish azure out/node.raw --resource-group images --gallery nodes --location westeurope --version 1.36.0",
	}
	p := a.newPublisher(command, func(ctx context.Context, source *publish.Source, p *publishFlags) error {
		result, err := azure.Publish(ctx, source, p.settings.Azure, p.options)
		if err != nil {
			return err
		}
		return show(a, result, func() { a.printf("%s", result.ID) })
	})
	flags, s := command.Flags(), &p.settings.Azure
	p.addAzureDefinition()
	setting(p, flags.StringVar, &s.Location, "location", "the gallery's region, if it is to be created")
	setting(p, flags.StringVar, &s.Version, "version", "three numbers, such as 1.36.0")
	setting(p, flags.StringVar, &s.Publisher, "publisher", "the definition's publisher (default imgbuild)")
	setting(p, flags.StringVar, &s.Offer, "offer", "the definition's offer (default the image's name)")
	setting(p, flags.StringVar, &s.SKU, "sku", "the definition's SKU (default the definition's name)")
	setting(p, flags.StringSliceVar, &s.ReplicateTo, "replicate-to", "more regions")
	setting(p, flags.IntVar, &s.Replicas, "replicas", "replicas in each region (default 1)")
	setting(p, flags.IntVar, &s.DiskGiB, "disk-gib", "the size of a VM's boot disk (default 20 for most images)")
	p.addTags(&s.Tags)
	return command
}
