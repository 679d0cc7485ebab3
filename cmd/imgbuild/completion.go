package main

import (
	"github.com/spf13/cobra"

	"imgbuild/images"
)

// addCompletion adds cobra's completion command, with examples like every other command, and completes flag values.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"}) // it has just been added
	completion.Example = "  source <(imgbuild completion bash)"
	for _, shell := range completion.Commands() {
		shell.Example = "  imgbuild completion " + shell.Name()
	}
	// These fail only for a flag that does not exist.
	_ = root.MarkPersistentFlagFilename("file", "yaml", "yml", "json")
	build, _, _ := root.Find([]string{"build"})
	_ = build.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(images.FormatNames(), cobra.ShellCompDirectiveNoFileComp))
}
