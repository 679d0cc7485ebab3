// Package progress tells the user what long work is doing.
package progress

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
)

// Log writes whole lines and is safe for concurrent use.
type Log struct {
	mu       sync.Mutex
	out      io.Writer
	terminal bool
	barWidth int // width of the bar that is on screen
}

// New logs to out.
func New(out io.Writer) *Log {
	file, isFile := out.(*os.File)
	return &Log{out: out, terminal: isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"}
}

// Printf writes one line.
func (l *Log) Printf(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.showBar("")
	fmt.Fprintf(l.out, format+"\n", args...)
}

// Warnf writes one warning.
func (l *Log) Warnf(format string, args ...any) { l.Printf("warning: "+format, args...) }

// Step runs work, logs its start, its end and a heartbeat every minute, and prefixes its error with name.
func (l *Log) Step(name string, work func() error) error {
	l.Printf("%s ...", name)
	start := time.Now()
	result := make(chan error)
	go func() { result <- work() }()
	heartbeat := time.NewTicker(time.Minute)
	defer heartbeat.Stop()
	for {
		select {
		case <-heartbeat.C:
			l.Printf("%s: still working after %s", name, time.Since(start).Round(time.Second))
		case err := <-result:
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			l.Printf("%s: done in %.1fs", name, time.Since(start).Seconds())
			return nil
		}
	}
}
