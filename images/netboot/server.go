package netboot

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/uuid"

	"imgbuild/butane/nodeconfig"
	"imgbuild/internal/build/fault"
	"imgbuild/internal/build/progress"
	"imgbuild/internal/config/secrets"
	"imgbuild/internal/config/spec"
	"imgbuild/internal/contract/cmdline"
	"imgbuild/internal/contract/status"
)

const (
	// offerLasts is how long after an offer a machine may ask for its script, and bootLasts how long it then has to finish.
	offerLasts = 10 * time.Minute
	bootLasts  = 2 * time.Hour
	// mostMachines bounds what made-up MAC addresses can add to the state.
	mostMachines = 10000
)

// Options describes a server.
type Options struct {
	Spec    *spec.Spec
	Secrets *secrets.Secrets
	Files   *Files
	// Merge lists files to lay over every node config.
	Merge     []string
	StateFile string
	// Reinstall names machines to offer an install although they have this image.
	Reinstall []string
	// Changed is told of each machine's progress.
	Changed func(Machine)
	Log     *progress.Log
}

// Server decides who boots what.
type Server struct {
	Options
	// needsOffer is true where the server answers DHCP, and so sees every boot from its start.
	needsOffer bool
	only       *flock.Flock

	mu        sync.Mutex
	state     state
	strangers map[spec.MAC]bool
}

// NewServer takes up the state that an earlier run left.
func NewServer(options Options) (_ *Server, err error) {
	s := &Server{Options: options, only: flock.New(options.StateFile + ".lock"), strangers: map[spec.MAC]bool{}}
	if locked, err := s.only.TryLock(); err != nil || !locked {
		return nil, errors.Join(err, fault.Inputf("another `imgbuild serve` is using %s, or its folder cannot be written", s.StateFile))
	}
	if err := s.load(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Server) load() (err error) {
	if s.state, err = readState(s.StateFile); err != nil {
		return err
	}
	for _, name := range s.Reinstall {
		if s.state.Machines[name] == nil {
			return fault.Inputf("--reinstall: no machine called %s has booted from here", name)
		}
		s.state.Machines[name].Installed = ""
	}
	reachable := s.Spec.Netboot.DefaultPool != ""
	for _, n := range s.Spec.Nodes {
		if n.MAC == "" && n.UUID.UUID == uuid.Nil {
			s.Log.Warnf("%s has neither a mac nor a uuid, so no machine will boot as it", n.Name)
			continue
		}
		// Now, and not when the machine asks.
		if _, err := s.config(&record{Machine: Machine{Name: n.Name}}); err != nil {
			return err
		}
		reachable = true
	}
	if !reachable {
		return fault.Inputf("no machine can boot: give nodes a mac or a uuid, or set netboot.defaultPool")
	}
	return s.state.write(s.StateFile)
}

// Close lets another server take the state.
func (s *Server) Close() error { return s.only.Close() }

// identity is what a machine says of itself.
type identity struct {
	mac  spec.MAC
	uuid uuid.UUID
}

// admit returns the record of a machine that is to boot from here, or nil. The caller holds the lock.
func (s *Server) admit(who identity) (*record, cmdline.Target) {
	i := slices.IndexFunc(s.Spec.Nodes, func(n spec.Node) bool { return n.MAC != "" && n.MAC == who.mac })
	if i < 0 {
		i = slices.IndexFunc(s.Spec.Nodes, func(n spec.Node) bool { return n.UUID.Matches(who.uuid) })
	}
	pool, target := s.Spec.Netboot.DefaultPool, s.Spec.Netboot.Target()
	name := pool + "-" + strings.ReplaceAll(string(who.mac), ":", "")
	switch {
	case i >= 0:
		name, pool, target = s.Spec.Nodes[i].Name, "", s.Spec.Nodes[i].Target()
	case pool == "" || who.mac == "" || s.state.Machines[name] == nil && len(s.state.Machines) >= mostMachines:
		if !s.strangers[who.mac] && len(s.strangers) < mostMachines {
			s.strangers[who.mac] = true
			s.Log.Printf("%s (uuid %s) is not in the spec, and gets nothing", who.mac, who.uuid)
		}
		return nil, target
	}
	if s.state.Machines[name] == nil {
		s.state.Machines[name] = &record{Machine: Machine{Name: name}}
	}
	r := s.state.Machines[name]
	if r.Pool = pool; !target.Live && r.Installed == s.Files.ImageID {
		return nil, target
	}
	return r, target
}

// advance returns once the change is on disk. The caller holds the lock.
func (s *Server) advance(r *record, report status.Report) error {
	changed := r.Report != report
	if changed {
		r.Report, r.Since = report, time.Now().UTC().Truncate(time.Second)
	}
	if err := s.state.write(s.StateFile); err != nil {
		s.Log.Warnf("%s waits, since its progress cannot be saved: %v", r.Name, err)
		return err
	}
	if changed {
		s.Changed(r.Machine)
	}
	return nil
}

// offer is true if a machine that asked by DHCP is to be answered.
func (s *Server) offer(who identity) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, _ := s.admit(who)
	if r == nil {
		return false
	}
	if r.Stage == status.Offered && time.Since(r.Offered) < time.Minute {
		return true // one boot asks several times
	}
	r.Offered = time.Now()
	return s.advance(r, status.Report{Stage: status.Offered}) == nil
}

func hashOf(token string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(token))) }

// start begins a boot, and ends any earlier one of that machine. The token is empty if it is turned away.
func (s *Server) start(who identity) (token string, target cmdline.Target, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, target := s.admit(who)
	if r == nil || s.needsOffer && time.Since(r.Offered) > offerLasts {
		return "", target, nil
	}
	token = rand.Text()
	r.Boot = boot{TokenHash: hashOf(token), ImageID: s.Files.ImageID, Expires: time.Now().Add(bootLasts)}
	return token, target, s.advance(r, status.Report{Stage: status.Loading})
}

var errExpired = errors.New("this address has expired")

// booting finds the machine whose boot a token is. The caller holds the lock.
func (s *Server) booting(token string) (*record, error) {
	hash := hashOf(token)
	for _, r := range s.state.Machines {
		if r.Boot.TokenHash == hash && time.Now().Before(r.Boot.Expires) {
			return r, nil
		}
	}
	return nil, errExpired
}

func (s *Server) config(r *record) ([]byte, error) {
	return nodeconfig.Render(s.Spec, s.Secrets, nodeconfig.Request{Node: r.Name, Pool: r.Pool, Merge: s.Merge}, s.Log)
}

func (s *Server) configFor(token string) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, err := s.booting(token)
	if err != nil || r.Boot.Acknowledged {
		return nil, errExpired
	}
	return s.config(r)
}

func (s *Server) take(token string, report status.Report) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, err := s.booting(token)
	if err != nil {
		return err
	}
	before := *r
	// With the offer, or asking for the script again would open the config anew.
	r.Boot.Acknowledged, r.Offered = true, time.Time{}
	switch report.Stage {
	case status.Installing:
		r.Installed = ""
	case status.Installed:
		r.Installed, r.Boot = r.Boot.ImageID, boot{}
	case status.RunsLive, status.Stopped:
		r.Boot = boot{}
	}
	if err = s.advance(r, report); err != nil {
		*r = before // so that the machine's retry is taken
	}
	return err
}
