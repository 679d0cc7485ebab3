// Package redact takes secrets out of text that leaves a cluster.
package redact

import (
	"encoding/base64"
	"regexp"
	"slices"
	"strings"

	"imgbuild/internal/contract/encryption"
)

// Hidden stands in for a secret.
const Hidden = "(hidden)"

// shortest keeps a secret such as "admin" or "true" from blanking ordinary words.
const shortest = 8

// shapes match private keys, service-account tokens, join tokens, recovery keys, bearer tokens and passwords in URLs.
var shapes = regexp.MustCompile(`-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|$)` +
	`|` + encryption.RecoveryKeyPattern + `|\beyJ[\w-]+\.[\w-]+\.[\w-]+|\b[a-z0-9]{6}\.[a-z0-9]{16}\b|([Bb]earer )[\w.~+/=-]{8,}|(://[^/\s:@]+:)[^\s"/@]+(@)`)

// Redactor hides what is shaped like a secret, and the values that it was given.
type Redactor struct{ known *strings.Replacer }

// New takes secrets of one or more lines. Each is also hidden in base64.
func New(secrets ...string) Redactor {
	var hidden []string
	for _, secret := range secrets {
		if len(secret) >= shortest {
			hidden = append(hidden, base64.StdEncoding.EncodeToString([]byte(secret)))
		}
		for line := range strings.Lines(secret) {
			if line = strings.TrimSpace(line); len(line) >= shortest && !strings.HasPrefix(line, "-----") {
				hidden = append(hidden, line)
			}
		}
	}
	// The longest first, so that one which starts with another is hidden whole.
	slices.SortFunc(hidden, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, text := range hidden {
		pairs = append(pairs, text, Hidden)
	}
	return Redactor{strings.NewReplacer(pairs...)}
}

// Text returns text without its secrets.
func (r Redactor) Text(text string) string {
	return r.known.Replace(shapes.ReplaceAllString(text, "${1}${2}"+Hidden+"${3}"))
}
