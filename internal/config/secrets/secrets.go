// Package secrets makes and keeps a cluster's keys, on the operator's machine.
package secrets

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"imgbuild/internal/build/fault"
	"imgbuild/internal/build/progress"
	"imgbuild/internal/contract/join"
	"imgbuild/internal/contract/nodeconf"
	"imgbuild/internal/contract/pki"
)

const (
	formatVersion = 1
	secretsFile   = "secrets.json"
	// rootFile holds the root CA's key. No command reads it, so it can be kept offline.
	rootFile = "root-ca.pem"
)

// Secrets is all that node configs and kubeconfigs are made from. The root CA's key is not among them.
type Secrets struct {
	Version int                `json:"version"`
	Cluster string             `json:"cluster"`
	Keys    pki.Keys           `json:"keys"`
	Token   nodeconf.JoinToken `json:"joinToken"`
}

// New makes a cluster's secrets in memory. It also returns the root CA, which signed the cluster's CAs.
func New(cluster string, now time.Time) (s *Secrets, root pki.Pair, err error) {
	s = &Secrets{Version: formatVersion, Cluster: cluster, Token: join.Next(nodeconf.JoinToken{})}
	if root, err = pki.NewRoot(cluster+" root CA", now); err != nil {
		return nil, root, err
	}
	for name, authority := range s.Keys.Authorities() {
		if *authority, err = root.NewIntermediate(cluster+" "+name+" CA", now); err != nil {
			return nil, root, err
		}
	}
	signing, err := pki.NewKey()
	if err != nil {
		return nil, root, err
	}
	s.Keys.ServiceAccount = string(signing)
	s.Keys.Encryption, err = pki.NewEncryptionKey()
	return s, root, err
}

// Init writes new secrets into dir atomically. It never overwrites anything.
func Init(dir, cluster string) error {
	dir = filepath.Clean(dir)
	taken := fault.Inputf("%s already exists, and secrets are never overwritten; for another cluster, name another folder with --secrets", dir)
	if entries, err := os.ReadDir(dir); len(entries) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return taken
	}
	s, root, err := New(cluster, time.Now())
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	staging, err := os.MkdirTemp(filepath.Dir(dir), ".secrets-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	err = errors.Join(WritePrivate(filepath.Join(staging, ".gitignore"), []byte("*\n")), WritePrivate(filepath.Join(staging, rootFile), root.PEM()), s.save(staging))
	if err != nil {
		return err
	}
	_ = os.Remove(dir) // removes only an empty folder; Rename fails on any other
	if err := os.Rename(staging, dir); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return taken
}

// WritePrivate replaces a file with one that only its owner can read.
func WritePrivate(name string, data []byte) error {
	return renameio.WriteFile(name, data, 0o600, renameio.WithStaticPermissions(0o600), renameio.WithTempDir(filepath.Dir(name)))
}

func (s *Secrets) save(dir string) error {
	data, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	return WritePrivate(filepath.Join(dir, secretsFile), append(data, '\n'))
}

// Load reads what Init wrote. Its errors never quote the file's contents.
func Load(dir string, log *progress.Log) (*Secrets, error) {
	file := filepath.Join(dir, secretsFile)
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Inputf("%s does not exist; name the cluster's folder with --secrets, or for a new cluster run `imgbuild secrets init`", file)
	}
	if err != nil {
		return nil, fault.Inputf("%v", err)
	}
	if info, err := os.Stat(file); err == nil && info.Mode().Perm()&0o077 != 0 {
		log.Warnf("others can read %s; run chmod 600 on it", file)
	}
	s := &Secrets{}
	err = json.Unmarshal(data, s)
	switch {
	case s.Version > formatVersion:
		return nil, fault.Inputf("%s has format version %d, and this imgbuild reads %d; upgrade imgbuild", file, s.Version, formatVersion)
	case err != nil:
	case s.Version != formatVersion || s.Token.ID == "" || s.Token.Secret == "":
		err = errors.New("it lacks its version or its join token")
	default:
		err = s.Keys.Check()
	}
	if err != nil {
		return nil, fault.Inputf("%s is damaged (%v); restore it from your backup", file, err)
	}
	return s, nil
}

// SearchStrings maps the name of each secret to a string that is unique to it, for finding leaks in logs and images.
func (s *Secrets) SearchStrings() map[string]string {
	firstLine := func(pem string) string { return strings.Split(pem, "\n")[1] }
	searched := map[string]string{
		"the join token": s.Token.Secret, "the service-account key": firstLine(s.Keys.ServiceAccount),
		"the encryption key": base64.StdEncoding.EncodeToString(s.Keys.Encryption),
	}
	for name, authority := range s.Keys.Authorities() {
		searched["the "+name+" CA's key"] = firstLine(string(authority.KeyPEM()))
	}
	return searched
}
