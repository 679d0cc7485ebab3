package early

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"imgbuild/firstboot/internal/host"
)

// Ignition never removes a user's SSH keys, so the agent takes them away before each run. It keeps those of the applied
// image, named after its layer, for when the run fails and that image is booted again.
const (
	ignitionKeys   = ".ssh/authorized_keys.d/ignition"
	asideKeyPrefix = ".ssh/imgbuild-keys-"
)

// eachHome calls do with each home as a root, so that no link of its owner's leads out of it.
func (m *machine) eachHome(do func(home *os.Root) error) error {
	files := host.Observer{Root: m.root + sysroot}
	homes := []string{"/var/roothome"}
	for _, home := range files.List("/var/home") {
		homes = append(homes, "/var/home/"+home.Name())
	}
	if err := files.Err(); err != nil {
		return err
	}
	for _, name := range homes {
		home, err := os.OpenRoot(m.root + sysroot + name)
		if err == nil {
			err = errors.Join(do(home), home.Close())
		}
		// Users own these paths, and nothing that they make of them may stop the boot. A failing disk does.
		if errors.Is(err, syscall.EIO) || errors.Is(err, syscall.EROFS) {
			return err
		}
	}
	return nil
}

// setKeysAside leaves no home with keys from Ignition. applied is the layer of the last run that succeeded, if any.
func setKeysAside(home *os.Root, applied string) error {
	err := removeAsideKeys(home, applied)
	// If they are aside already, the present ones are from a run that failed.
	if _, statErr := home.Lstat(asideKeyPrefix + applied); applied != "" && errors.Is(statErr, fs.ErrNotExist) {
		renameErr := home.Rename(ignitionKeys, asideKeyPrefix+applied)
		if errors.Is(renameErr, fs.ErrNotExist) {
			renameErr = home.WriteFile(asideKeyPrefix+applied, nil, 0o644) // it had none
		}
		err = errors.Join(err, renameErr)
	}
	return errors.Join(err, home.RemoveAll(ignitionKeys))
}

// settleKeys puts back the keys that were set aside for the applied layer, and drops those of any other.
func settleKeys(home *os.Root, applied string) error {
	return errors.Join(home.Rename(asideKeyPrefix+applied, ignitionKeys), removeAsideKeys(home, applied))
}

func removeAsideKeys(home *os.Root, except string) error {
	names, err := fs.Glob(home.FS(), asideKeyPrefix+"*")
	for _, name := range names {
		if name != asideKeyPrefix+except {
			err = errors.Join(err, home.Remove(name))
		}
	}
	return err
}
