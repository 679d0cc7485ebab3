package userconfig

import (
	"reflect"
	"strings"

	fcos "github.com/coreos/butane/config/fcos/v1_6"
	"github.com/coreos/vcontext/report"
	"go.yaml.in/yaml/v3"

	"imgbuild/internal/build/fault"
	"imgbuild/internal/config/yamlfile"
)

// sourceMap maps a position in the normalised text that Butane was given to the position in the user's file. A key
// with no column maps to the last node on that line.
type sourceMap map[fault.Position]fault.Position

func (o sourceMap) add(file string, given, written *yaml.Node) {
	o[yamlfile.At(file, given)] = yamlfile.At(file, written)
	o[fault.Position{File: file, Line: given.Line}] = yamlfile.At(file, written)
	for i := range min(len(given.Content), len(written.Content)) {
		o.add(file, given.Content[i], written.Content[i])
	}
}

func describeEntry(entry report.Entry) string {
	path, message := strings.TrimPrefix(entry.Context.String(), "$."), entry.Message
	if key, is := strings.CutPrefix(strings.ToLower(message), "unused key "); is {
		message = "unknown key"
		if known := siblingKeys(strings.Split(path, ".")); known != nil {
			message += "; " + fault.Suggest(key, known)
		}
		if strings.HasSuffix(message, " "+key+"?") && strings.HasSuffix(path, key) {
			message = "this Butane version has no such key; write `variant: fcos` and `version: 1.6.0`"
		}
	}
	return path + ": " + message
}

// siblingKeys lists the keys that Butane's newest schema allows in place of the last element of path.
func siblingKeys(path []string) (keys []string) {
	fields := fieldsOf(reflect.TypeFor[fcos.Config]())
	for _, step := range path[:len(path)-1] {
		if field, isKey := fields[step]; isKey { // otherwise the step is a list index
			fields = fieldsOf(field)
		}
	}
	for key := range fields {
		keys = append(keys, key)
	}
	return keys
}

func fieldsOf(kind reflect.Type) map[string]reflect.Type {
	for kind.Kind() == reflect.Slice || kind.Kind() == reflect.Pointer {
		kind = kind.Elem()
	}
	fields := map[string]reflect.Type{}
	if kind.Kind() != reflect.Struct {
		return fields
	}
	for _, field := range reflect.VisibleFields(kind) {
		if key, _, _ := strings.Cut(field.Tag.Get("yaml"), ","); key != "" {
			fields[key] = field.Type
		}
	}
	return fields
}
