package nodeconfig

import (
	"github.com/coreos/ignition/v2/config/validate"

	"imgbuild/internal/fault"
	"imgbuild/internal/progress"
	"imgbuild/internal/secrets"
	"imgbuild/internal/spec"
)

// SizeLimit is what imgbuild's own part always stays under. AWS takes 16 KB of user data.
const SizeLimit = 8000

// Request names a node, or else a pool.
type Request struct {
	Node, Pool string
	// Merge lists the user's files to lay over the config.
	Merge []string
}

// Render returns the config as JSON.
func Render(s *spec.Spec, keys *secrets.Secrets, request Request, log *progress.Log) ([]byte, error) {
	build, name := ForNode, request.Node
	if request.Pool != "" {
		build, name = ForPool, request.Pool
	}
	config, err := build(s, keys, name)
	if err != nil {
		return nil, err
	}
	for _, file := range request.Merge {
		users, err := Read(file)
		if err != nil {
			return nil, err
		}
		config.Merge(users)
		if report := validate.ValidateWithContext(config.Config, nil); report.IsFatal() {
			return nil, fault.Inputf("%s does not merge with the node config: %s", file, report)
		}
	}
	data, err := config.JSON()
	if len(data) > SizeLimit {
		log.Warnf("the config takes %d bytes; user data holds 16 KB on AWS and 64 KB on Azure", len(data))
	}
	return data, err
}
