// Package imgbuild carries the node agent's source, which the builder compiles
// into every image. It stands at the top because go:embed cannot look upwards.
package imgbuild

import "embed"

// AgentSource holds the module files and every package that the agent imports.
//
//go:embed go.mod go.sum firstboot internal/contract
var AgentSource embed.FS
