// Imgbuild-node is the agent in every image. systemd runs it at each stage of a boot.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"imgbuild/firstboot/internal/cluster"
	"imgbuild/firstboot/internal/early"
	"imgbuild/firstboot/internal/probe"
	"imgbuild/firstboot/internal/steps"
)

type command struct {
	name, help string
	run        func(context.Context) error
}

func commands(args []string) []command {
	return []command{
		{"status", "show each step of this boot", func(context.Context) error { return steps.PrintStatus(os.Stdout) }},
		{"early", "in the initramfs: mount the root and the state, and run Ignition", early.Run},
		{"images", "register the baked images", cluster.RegisterImages},
		{"certificates", "issue certificates for the node's name and address", cluster.IssueCertificates},
		{"bootstrap", "bring up the control plane and the addons", cluster.Bootstrap},
		{"renew", "issue certificates that are near their expiry again", cluster.Renew},
		{"flannel-cni", "write the CNI config for flannel's lease", cluster.WriteFlannelCNI},
		{"probe", "serve or fetch a page, in the pods of `imgbuild test`", func(ctx context.Context) error { return probe.Run(ctx, args) }},
	}
}

func main() { os.Exit(run(os.Args[1:])) }

func run(args []string) int {
	if len(args) == 0 {
		args = []string{"help"}
	}
	known := commands(args[1:])
	i := slices.IndexFunc(known, func(c command) bool { return c.name == args[0] })
	if i < 0 {
		fmt.Fprintln(os.Stderr, "usage: imgbuild-node COMMAND")
		for _, c := range known {
			fmt.Fprintf(os.Stderr, "  %-12s %s\n", c.name, c.help)
		}
		return 2
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	if err := known[i].run(ctx); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}
