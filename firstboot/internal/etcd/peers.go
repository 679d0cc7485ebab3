package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"sync"

	"imgbuild/firstboot/internal/host"
	"imgbuild/firstboot/internal/staticpods"
	"imgbuild/internal/contract/components"
	"imgbuild/internal/contract/endpoints"
	"imgbuild/internal/contract/nodeconf"
)

// Controllers of different releases meet during an upgrade, so these paths and their answers only grow.
const (
	statusPath = "/v1/status"
	resetPath  = "/v1/reset"
)

// state is what a controller tells the others of its data.
type state string

const (
	blank     state = "blank"
	holding   state = "holding data"
	restoring state = "restoring"
)

type status struct {
	State state `json:"state"`
	// Controllers is the list in its node config.
	Controllers []nodeconf.Controller `json:"controllers"`
}

func currentState() state {
	switch {
	case restorePending():
		return restoring
	case staticpods.IsActive(components.Etcd) || host.Exists(memberDir) && (hasData() || host.Exists(originFile)) || host.Exists(resetFile):
		return holding
	}
	return blank
}

// ServePeers answers the other controllers, and whoever else holds a certificate for etcd, until ctx ends.
func (m *Member) ServePeers(ctx context.Context) error {
	answer := func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(status{currentState(), m.Membership.Controllers}) // the peer asks again
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET "+statusPath, answer)
	routes.HandleFunc("POST "+resetPath, func(w http.ResponseWriter, r *http.Request) {
		if currentState() == holding && !host.Exists(resetFile) {
			if err := host.WriteFile(resetFile, nil, 0o600); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
		}
		answer(w, r)
	})
	server := http.Server{
		Addr: netip.AddrPortFrom(m.Address, endpoints.ControllerPort).String(), Handler: routes, TLSConfig: m.tls.Clone(), ReadHeaderTimeout: requestTimeout,
	}
	context.AfterFunc(ctx, func() { server.Close() })
	if err := server.ListenAndServeTLS("", ""); ctx.Err() == nil {
		return err
	}
	return nil
}

// answer is one peer's. A silent peer has no state.
type answer struct {
	status
	from    nodeconf.Controller
	silence error
}

type answers []answer

func (all answers) in(s state) answers {
	return slices.DeleteFunc(slices.Clone(all), func(a answer) bool { return a.State != s })
}

// allBlank is nil only if every peer has said so.
func (all answers) allBlank() error {
	var objections []error
	for _, a := range all {
		if a.silence != nil {
			objections = append(objections, a.silence)
		} else if a.State != blank {
			objections = append(objections, fmt.Errorf("%s is %s", a.from.Name, a.State))
		}
	}
	return errors.Join(objections...)
}

func (m *Member) ask(ctx context.Context, peers []nodeconf.Controller, method, path string) answers {
	all := make(answers, len(peers))
	var asking sync.WaitGroup
	for i, peer := range peers {
		asking.Go(func() {
			all[i].from = peer
			if err := m.askOne(ctx, method, endpoints.URL(peer.Address, endpoints.ControllerPort)+path, &all[i].status); err != nil {
				all[i].status, all[i].silence = status{}, fmt.Errorf("%s does not answer: %w", peer.Name, err)
			}
		})
	}
	asking.Wait()
	return all
}

func (m *Member) askOne(ctx context.Context, method, url string, into *status) error {
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return err
	}
	client := http.Client{Timeout: requestTimeout, Transport: &http.Transport{TLSClientConfig: m.tls, DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return errors.Unwrap(err) // the URL adds nothing
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return json.NewDecoder(response.Body).Decode(into)
}
