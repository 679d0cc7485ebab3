package acceptance

import (
	"bytes"
	_ "embed"
	"html/template"
	"slices"
)

const htmlFile = "report.html"

//go:embed report.html
var pageSource string

var page = template.Must(template.New(htmlFile).Parse(pageSource))

// timeline is one boot. Its bars are placed in percent of the longest boot.
type timeline struct {
	Boot int
	Bars []bar
}

type bar struct {
	Phase
	Took, Left, Width float64
}

func (r *Report) timelines() (timelines []timeline) {
	longest := 1.0
	for _, phase := range r.Phases {
		longest = max(longest, phase.End)
	}
	for _, phase := range r.Phases {
		if !slices.ContainsFunc(timelines, func(t timeline) bool { return t.Boot == phase.Boot }) {
			timelines = append(timelines, timeline{Boot: phase.Boot})
		}
		took, last := phase.End-phase.Start, &timelines[len(timelines)-1]
		last.Bars = append(last.Bars, bar{phase, took, 100 * phase.Start / longest, 100 * took / longest})
	}
	return timelines
}

func (r *Report) html() ([]byte, error) {
	var out bytes.Buffer
	err := page.Execute(&out, struct {
		*Report
		Timelines []timeline
	}{r, r.timelines()})
	return out.Bytes(), err
}
