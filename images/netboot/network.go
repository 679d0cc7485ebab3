package netboot

import (
	"net/http"
	"slices"

	"imgbuild/images/internal/initramfs"
	"imgbuild/internal/build/fstree"
	"imgbuild/internal/config/networkd"
	"imgbuild/internal/config/spec"
)

func (s *Server) linksOf(r *record) spec.Links {
	n := spec.Node{Pool: r.Pool}
	if i := slices.IndexFunc(s.Spec.Nodes, func(n spec.Node) bool { return n.Name == r.Name }); i >= 0 {
		n = s.Spec.Nodes[i]
	}
	return s.Spec.ProfileOf(n).Network
}

// serveNetwork gives the boot loader a second archive for the initramfs, so that a machine has its bond and its VLANs
// before it fetches anything.
func (s *Server) serveNetwork(w http.ResponseWriter, r *http.Request) {
	archive, err := s.networkFor(r.URL.Query().Get("token"))
	if err != nil {
		s.refuse(w, err)
		return
	}
	writePrivate(w, archive)
}

func (s *Server) networkFor(token string) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, err := s.byToken(token)
	if err != nil {
		return nil, err
	}
	tree := fstree.New()
	for _, file := range networkd.ForNetboot(s.linksOf(r)) {
		tree.Put(file.Path, fstree.Text(file.Text))
	}
	return initramfs.SmallArchive(tree)
}
