package artifacts

import (
	"context"

	"imgbuild/artifacts/internal/debian"
	"imgbuild/artifacts/internal/gobuild"
	"imgbuild/internal/cache"
)

// CheckKeyring is nil if the host can verify Debian's archive.
func CheckKeyring() error { return debian.CheckKeyring() }

// CheckGo is nil if the host's go command can compile every component.
func CheckGo(ctx context.Context, store *cache.Store) error {
	_, err := gobuild.Toolchain(ctx, store)
	return err
}
