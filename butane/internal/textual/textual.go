// Package textual fills in the YAML templates.
package textual

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"strconv"
	"strings"
	"text/template"

	"imgbuild/internal/contract/endpoints"
	"imgbuild/internal/contract/nodeconf"
	"imgbuild/internal/contract/paths"
)

var functions = template.FuncMap{
	"value": value, "argument": argument,
	"proxiedAPI":      func() string { return endpoints.ProxiedAPI },
	"volumePluginDir": func() string { return paths.VolumePluginDir },
	"joinGroup":       func() string { return nodeconf.JoinGroup },
}

// Render fills in templates/name. Whatever a user wrote must go through the
// template function "value" or "argument", which make it one word whatever it holds.
func Render[T any](templates fs.FS, name string, data T) ([]byte, error) {
	parsed, err := template.New(name).Funcs(functions).ParseFS(templates, "templates/"+name)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = parsed.Execute(&out, data)
	return out.Bytes(), err
}

// Quote makes text one word of a systemd setting, in which % would start a specifier.
func Quote(text string) string { return strings.ReplaceAll(strconv.QuoteToASCII(text), "%", "%%") }

// argument makes text one argument of a unit's command, in which $ would start a variable too.
func argument(text string) string { return strings.ReplaceAll(Quote(text), "$", "$$") }

func value(v any) (string, error) {
	encoded, err := json.Marshal(v)
	return string(encoded), err
}
