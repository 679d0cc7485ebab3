package progress

import (
	"fmt"
	"strings"
	"time"
)

// Meter shows the progress of work of a known size: as a bar on a terminal, and as an occasional line elsewhere.
type Meter struct {
	log          *Log
	name         string
	total, done  int64
	begun, shown time.Time
}

// Meter starts a meter for total bytes. The caller must close it.
func (l *Log) Meter(name string, total int64) *Meter {
	l.Printf("%s: %s ...", name, Size(total))
	return &Meter{log: l, name: name, total: total, begun: time.Now(), shown: time.Now()}
}

// Size formats a number of bytes in KiB, MiB or GiB.
func Size(bytes int64) string {
	switch {
	case bytes >= 10<<30:
		return fmt.Sprintf("%d GiB", bytes>>30)
	case bytes >= 10<<20:
		return fmt.Sprintf("%d MiB", bytes>>20)
	}
	return fmt.Sprintf("%d KiB", (bytes+1023)>>10)
}

// Add counts bytes as done. It is safe for concurrent use.
func (m *Meter) Add(bytes int64) {
	m.log.mu.Lock()
	defer m.log.mu.Unlock()
	m.done += bytes
	every := 10 * time.Second
	if m.log.terminal {
		every = 200 * time.Millisecond
	}
	if time.Since(m.shown) < every || m.done == 0 || m.done >= m.total {
		return
	}
	m.shown = time.Now()
	share := float64(m.done) / float64(m.total)
	left := time.Duration(float64(time.Since(m.begun)) * (1 - share) / share).Round(time.Second)
	state := fmt.Sprintf("%s of %s, %s left", Size(m.done), Size(m.total), left)
	if !m.log.terminal {
		fmt.Fprintf(m.log.out, "%s: %s\n", m.name, state)
		return
	}
	const width = 12
	m.log.showBar(fmt.Sprintf("[%-*s] %s, %.24s", width, strings.Repeat("=", int(share*width)), state, m.name))
}

// Write counts data as done.
func (m *Meter) Write(data []byte) (int, error) {
	m.Add(int64(len(data)))
	return len(data), nil
}

// Close erases the bar, and prints "done" if the work was completed.
func (m *Meter) Close() {
	m.log.mu.Lock()
	defer m.log.mu.Unlock()
	m.log.showBar("")
	if m.done >= m.total {
		fmt.Fprintf(m.log.out, "%s: done in %.1fs\n", m.name, time.Since(m.begun).Seconds())
	}
}

// showBar replaces the previous bar. It pads with spaces, and so needs no escape sequence.
func (l *Log) showBar(bar string) {
	if l.barWidth > 0 || bar != "" {
		fmt.Fprintf(l.out, "\r%-*s\r", l.barWidth, bar)
	}
	l.barWidth = len(bar)
}
