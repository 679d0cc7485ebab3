package yamlfile

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"imgbuild/internal/build/fault"
)

// invisibleCauses are syntax errors from characters that look like a space. Each pattern ends at that character.
var invisibleCauses = []struct {
	pattern *regexp.Regexp
	message string
}{
	{regexp.MustCompile(`^ *\t`), "YAML takes no tab here; indent with spaces"},
	{regexp.MustCompile(`^( *|[^#"']*:)\x{a0}`), "this is a no-break space, as web pages have; type a plain one"},
}

// syntaxProblem explains a parse error. It also checks the neighbouring lines, since the library's line number may be
// off by one.
func syntaxProblem(file string, data []byte, err error) fault.Problem {
	problem := Problems(file, err)[0]
	switch {
	case strings.Contains(problem.Message, "UTF-8") || strings.Contains(problem.Message, "control characters"):
		problem.Message += "; save the file as UTF-8"
		return problem
	case strings.Contains(problem.Message, "unknown anchor"):
		problem.Message += "; define it first, or quote a value that starts with *"
		return problem
	}
	problem.Line = max(1, problem.Line) // the library gives no number for line 1
	lines := strings.Split(string(data), "\n")
	for i := max(0, problem.Line-2); i < min(len(lines), problem.Line+1); i++ {
		for _, cause := range invisibleCauses {
			if found := cause.pattern.FindString(lines[i]); found != "" {
				return fault.Problem{Position: fault.Position{File: file, Line: i + 1, Column: utf8.RuneCountInString(found)}, Message: cause.message}
			}
		}
	}
	problem.Message += "; check the indentation and quotes from here on"
	return problem
}
