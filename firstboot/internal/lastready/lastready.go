// Package lastready marks the /etc layer that a node keeps while later images and node configs are tried.
package lastready

import (
	"errors"
	"log"

	"imgbuild/firstboot/internal/host"
	"imgbuild/firstboot/internal/override"
	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/contract/paths"
	"imgbuild/internal/contract/status"
)

// Mark takes this boot's layer if the boot is ready and its node config is not on trial. Call it when either comes true.
// It only logs a failure, since a node with a full state is ready all the same.
func Mark(root string) {
	if err := mark(root); err != nil {
		log.Printf("this boot was not recorded as the last that got ready: %v", err)
	}
}

func mark(root string) error {
	ready, logErr := steps.Current(root+status.LogFile, []status.Step{status.StepReady})
	config, configErr := override.Read(root)
	layer, layerErr := host.ReadFile(root + paths.AppliedImageFile)
	if err := errors.Join(logErr, configErr, layerErr); err != nil || ready.State != status.Done || config.IsOnTrial() {
		return err
	}
	return host.WriteIfChanged(root+paths.ReadyImageFile, layer, 0o644)
}
