package steps

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"imgbuild/internal/contract/status"
)

// statusFile is under /run, so it covers this boot alone, initramfs included.
const statusFile = "/run/imgbuild/steps"

// Console reports through the kernel's log, which reaches every console and the journal.
func Console(event status.Event) {
	const (
		visibleWhenQuiet = "<3>"
		longestLine      = 900 // the kernel refuses a longer record
	)
	line := event.String()
	appendLine("/dev/kmsg", visibleWhenQuiet+line[:min(len(line), longestLine)])
	appendLine(statusFile, line)
}

// Writer reports to someone who ran a command. A failure is left to the command's own message.
func Writer(out io.Writer) func(status.Event) {
	return func(event status.Event) {
		if event.State != status.Failed {
			fmt.Fprintln(out, event)
		}
	}
}

// appendLine does not fail a boot for want of a log.
func appendLine(name, line string) {
	_ = os.MkdirAll(filepath.Dir(name), 0o755)
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		fmt.Fprintln(os.Stderr, line)
		return
	}
	defer file.Close()
	fmt.Fprintln(file, line)
}

// PrintStatus shows the latest word on each step of this boot.
func PrintStatus(out io.Writer, expected []status.Step) error {
	data, err := os.ReadFile(statusFile)
	if err != nil {
		return err
	}
	return writeStatus(out, expected, string(data))
}

func writeStatus(out io.Writer, expected []status.Step, log string) error {
	latest := map[status.Step]status.Event{}
	for line := range strings.Lines(log) {
		if event, is := status.ParseEvent(line); is {
			latest[event.Step] = event
		}
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, step := range expected {
		event, begun := latest[step]
		if !begun {
			event.State = "pending"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", step, event.State, event.Detail)
	}
	return table.Flush()
}
