package yamlfile

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"imgbuild/internal/build/fault"
)

// EachEntry visits each key of a mapping once, and those merged in with << last. It calls repeated for a duplicate key.
func EachEntry(mapping *yaml.Node, visit func(key, value *yaml.Node), repeated func(key *yaml.Node, problem string)) {
	seen := map[string]int{}
	var merged []*yaml.Node
	for entry := range slices.Chunk(mapping.Content, 2) {
		key, value := Follow(entry[0]), entry[1]
		if line, is := seen[key.Value]; is {
			repeated(key, fmt.Sprintf("already set on line %d; keep one", line))
			continue
		}
		seen[key.Value] = key.Line
		if sources := mergeSources(key, Follow(value)); sources != nil {
			merged = sources
		} else {
			visit(key, value)
		}
	}
	for _, source := range merged {
		EachEntry(Follow(source), func(key, value *yaml.Node) {
			if _, is := seen[key.Value]; !is {
				seen[key.Value] = key.Line
				visit(key, value)
			}
		}, repeated)
	}
}

func mergeSources(key, value *yaml.Node) []*yaml.Node {
	sources := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode {
		sources = value.Content
	}
	if key.ShortTag() != "!!merge" || slices.ContainsFunc(sources, func(n *yaml.Node) bool { return Follow(n).Kind != yaml.MappingNode }) {
		return nil
	}
	return sources
}

// Flatten copies a document with its aliases and merge keys expanded and its comments dropped, in a style that every
// YAML parser reads the same way. The copy keeps the original's positions.
func Flatten(file string, node *yaml.Node, problems *fault.Problems) *yaml.Node {
	node = Follow(node)
	flat := &yaml.Node{Kind: node.Kind, Tag: node.Tag, Value: node.Value, Line: node.Line, Column: node.Column}
	switch node.Kind {
	case yaml.MappingNode:
		EachEntry(node, func(key, value *yaml.Node) {
			flat.Content = append(flat.Content, Flatten(file, key, problems), Flatten(file, value, problems))
		}, func(key *yaml.Node, problem string) { problems.Addf(At(file, key), "%s: %s", key.Value, problem) })
	case yaml.SequenceNode:
		for _, item := range node.Content {
			flat.Content = append(flat.Content, Flatten(file, item, problems))
		}
	default:
		if node.Style != 0 && node.ShortTag() == "!!str" {
			flat.Style = yaml.DoubleQuotedStyle
		}
	}
	return flat
}

// DropEmpty removes every key and list item that has no value.
func DropEmpty(node *yaml.Node) {
	width := 1
	if node.Kind == yaml.MappingNode {
		width = 2
	}
	var kept []*yaml.Node
	for entry := range slices.Chunk(node.Content, width) {
		if value := entry[width-1]; !IsNull(value) {
			DropEmpty(value)
			kept = append(kept, entry...)
		}
	}
	node.Content = kept
}

// Remove deletes the key at the end of a path of keys, and returns its value or nil.
func Remove(node *yaml.Node, keys ...string) *yaml.Node {
	parent := Lookup(node, keys[:len(keys)-1]...)
	for i := 0; parent != nil && parent.Kind == yaml.MappingNode && i < len(parent.Content); i += 2 {
		if value := parent.Content[i+1]; parent.Content[i].Value == keys[len(keys)-1] {
			parent.Content = slices.Delete(parent.Content, i, i+2)
			return value
		}
	}
	return nil
}
