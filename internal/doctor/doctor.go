// Package doctor checks that this host can build and boot images.
package doctor

import (
	"os"

	"imgbuild/internal/tool"
)

// BuildTools lists the programs that a build runs.
func BuildTools() []tool.Tool {
	tools := []tool.Tool{tool.Go, tool.AptGet, tool.DpkgDeb, tool.Mmdebstrap}
	if os.Geteuid() != 0 {
		tools = append(tools, tool.NewUIDMap)
	}
	return tools
}
