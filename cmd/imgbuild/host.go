package main

import (
	"errors"
	"runtime/debug"
	"slices"

	"github.com/spf13/cobra"

	"imgbuild/internal/app/doctor"
)

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use: "doctor", Short: "Check this host, and say what to install", Args: cobra.NoArgs,
		Example: "  imgbuild doctor",
		RunE: func(command *cobra.Command, _ []string) error {
			findings := doctor.Examine(command.Context())
			err := show(a, findings, func() {
				for _, finding := range findings {
					a.printFinding(finding)
				}
			})
			if err == nil && slices.ContainsFunc(findings, func(f doctor.Finding) bool { return !f.OK && !f.Optional }) {
				return errors.New("this host lacks something; each line marked FAIL says what to do")
			}
			return err
		},
	}
}

func (a *app) printFinding(finding doctor.Finding) {
	switch {
	case finding.OK:
		a.printf("ok    %s", finding.Name)
	case finding.Optional:
		a.printf("note  %s: %s", finding.Name, finding.Problem)
	default:
		a.printf("FAIL  %s: %s", finding.Name, finding.Problem)
	}
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print imgbuild's version", Args: cobra.NoArgs,
		Example: "  imgbuild version --json",
		RunE: func(*cobra.Command, []string) error {
			info, _ := debug.ReadBuildInfo() // always there in a module build
			version := struct {
				Version string `json:"version"`
				Go      string `json:"go"`
			}{info.Main.Version, info.GoVersion}
			return show(a, version, func() { a.printf("imgbuild %s, built with %s", version.Version, version.Go) })
		},
	}
}
