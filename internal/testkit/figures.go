package testkit

import (
	"slices"
	"testing"
	"time"
)

// Figures holds a benchmark's samples by unit.
type Figures map[string][]float64

// Add records one sample.
func (f Figures) Add(unit string, value float64) { f[unit] = append(f[unit], value) }

// Time records how many seconds work takes.
func (f Figures) Time(name string, work func()) {
	start := time.Now()
	work()
	f.Add("s-"+name, time.Since(start).Seconds())
}

// Report gives the median of each unit, and logs the samples.
func (f Figures) Report(b *testing.B) {
	b.Helper()
	b.ReportMetric(0, "ns/op")
	b.Log(f)
	for unit, samples := range f {
		sorted := slices.Sorted(slices.Values(samples))
		b.ReportMetric((sorted[(len(sorted)-1)/2]+sorted[len(sorted)/2])/2, unit)
	}
}
