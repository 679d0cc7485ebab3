package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"imgbuild/internal/app/pipeline"
	"imgbuild/internal/build/cache"
	"imgbuild/internal/build/fault"
	"imgbuild/internal/build/outfile"
	"imgbuild/internal/build/progress"
)

func (a *app) cacheCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "cache", Short: "Show the cache's sizes, or prune or share it", Args: cobra.NoArgs,
		Example: "  imgbuild cache\n  imgbuild cache push registry.example.com/team/imgbuild-cache:1.36",
		RunE:    func(*cobra.Command, []string) error { return a.showUsage("", (*cache.Store).Usage) },
	}
	share := func(use, short, example string, run func(ctx context.Context, place string) (pipeline.Transfer, error)) *cobra.Command {
		return &cobra.Command{
			Use: use, Short: short, Args: cobra.ExactArgs(1), Example: "  imgbuild cache " + example,
			RunE: func(command *cobra.Command, args []string) error {
				transfer, err := run(command.Context(), args[0])
				if err != nil {
					return err
				}
				a.log.Printf("%d entries, %s", transfer.Entries, progress.Size(transfer.Bytes))
				if outfile.IsStdout(transfer.Place) {
					return nil
				}
				return show(a, transfer, func() { a.printf("%s", transfer.Place) })
			},
		}
	}
	command.AddCommand(a.pruneCommand(),
		share("export FILE", "Write the spec's downloads and compiled programs to one file", "export inputs.tar.gz",
			func(ctx context.Context, file string) (pipeline.Transfer, error) {
				return pipeline.Export(ctx, a.specFile, file, a.log)
			}),
		share("import FILE", "Verify an exported file and add it to the cache", "import inputs.tar.gz",
			func(_ context.Context, file string) (pipeline.Transfer, error) { return pipeline.Import(file, a.log) }),
		share("push IMAGE", "Push the spec's downloads and compiled programs to a registry", "push registry.example.com/team/imgbuild-cache:1.36",
			func(ctx context.Context, name string) (pipeline.Transfer, error) {
				return pipeline.Push(ctx, a.specFile, name, a.log)
			}),
		share("pull IMAGE", "Verify what was pushed and add it to the cache", "pull registry.example.com/team/imgbuild-cache:1.36",
			func(ctx context.Context, name string) (pipeline.Transfer, error) {
				return pipeline.Pull(ctx, name, a.log)
			}))
	return command
}

func (a *app) pruneCommand() *cobra.Command {
	var days int
	var inputs bool
	command := &cobra.Command{
		Use: "prune", Short: "Remove what has not been used for a while", Args: cobra.NoArgs,
		Example: "  imgbuild cache prune --unused-days 0",
		RunE: func(command *cobra.Command, _ []string) error {
			if days < 0 {
				return fault.Inputf("--unused-days takes 0 or more")
			}
			return a.showUsage("removed: ", func(store *cache.Store) (cache.Usage, error) {
				return store.Prune(command.Context(), time.Now().AddDate(0, 0, -days), inputs)
			})
		},
	}
	command.Flags().IntVar(&days, "unused-days", 7, "keep what was used within so many days")
	command.Flags().BoolVar(&inputs, "inputs", false, "remove downloads and compiled programs too; a mirror may no longer have them")
	return command
}

func (a *app) showUsage(prefix string, count func(*cache.Store) (cache.Usage, error)) error {
	return pipeline.WithCache(a.log, func(store *cache.Store) error {
		usage, err := count(store)
		if err != nil {
			return err
		}
		return show(a, usage, func() {
			row := func(name string, amount cache.Amount) {
				a.printf("%s%-10s %9s in %d entries", prefix, name, progress.Size(amount.Bytes), amount.Entries)
			}
			row("downloads", usage.Downloads)
			row("compiled", usage.Compiled)
			row("derived", usage.Derived)
		})
	})
}
