// Package nodeconfig reads a node config that has not been applied.
package nodeconfig

import (
	"encoding/json"

	ignition "github.com/coreos/ignition/v2/config/v3_7_experimental"
	"github.com/coreos/ignition/v2/config/v3_7_experimental/types"
	"github.com/vincent-petithory/dataurl"

	"imgbuild/internal/contract/nodeconf"
	"imgbuild/internal/contract/paths"
)

// MembershipIn is zero unless the node config itself holds one, as those of `imgbuild config` and `serve` do.
func MembershipIn(config types.Config) (membership nodeconf.Membership) {
	for _, file := range config.Storage.Files {
		if file.Path != paths.MembershipFile || file.Contents.Source == nil {
			continue
		}
		if decoded, err := dataurl.DecodeString(*file.Contents.Source); err == nil && json.Unmarshal(decoded.Data, &membership) == nil {
			return membership
		}
	}
	return nodeconf.Membership{}
}

// MembershipInText is MembershipIn for Ignition JSON.
func MembershipInText(config []byte) nodeconf.Membership {
	parsed, _, _ := ignition.ParseCompatibleVersion(config) // Ignition reports a bad one, later
	return MembershipIn(parsed)
}
