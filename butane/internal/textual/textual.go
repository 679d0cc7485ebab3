// Package textual fills in the YAML templates.
package textual

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"text/template"
)

// Render fills in templates/name. Whatever a user wrote must go through the
// template function "value", which makes it one YAML value whatever it holds.
func Render[T any](templates fs.FS, name string, data T) ([]byte, error) {
	parsed, err := template.New(name).Funcs(template.FuncMap{"value": value}).ParseFS(templates, "templates/"+name)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = parsed.Execute(&out, data)
	return out.Bytes(), err
}

func value(v any) (string, error) {
	encoded, err := json.Marshal(v)
	return string(encoded), err
}
