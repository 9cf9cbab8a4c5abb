package serve

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// access decides who may call.
type access struct {
	key   *[sha256.Size]byte // a digest, so that a comparison's time shows no length either
	hosts []string
}

func newAccess(cfg Config) access {
	a := access{hosts: slices.Clone(cfg.Hosts)}
	if cfg.Key != "" {
		a.key = new(sha256.Sum256([]byte(cfg.Key)))
	}
	return a
}

func (a access) check(r *http.Request) error {
	// A browser names the page on every POST. It marks other requests unless the page has rebound
	// its own name to this machine, and then Host gives it away.
	if site := r.Header.Get("Sec-Fetch-Site"); len(r.Header["Origin"]) > 0 || site != "" && site != "none" {
		return fmt.Errorf("%w: a web page may not call this server", errForbidden)
	}
	switch {
	case a.key != nil && !a.hasKey(r) && !isProbe(r.URL.Path):
		return fmt.Errorf(`%w: send the server's key in the header "Authorization: Bearer KEY"`, ErrUnauthorized)
	case a.key == nil && !a.knowsHost(r) && !isProbe(r.URL.Path):
		return fmt.Errorf("%w: a server without a key does not answer to the name %.100q; call it by its IP address, or give it a key or that name", errForbidden, r.Host)
	}
	return nil
}

func (a access) hasKey(r *http.Request) bool {
	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	digest := sha256.Sum256([]byte(key))
	return subtle.ConstantTimeCompare(digest[:], a.key[:]) == 1 && strings.EqualFold(scheme, "Bearer")
}

func (a access) knowsHost(r *http.Request) bool {
	name := (&url.URL{Host: r.Host}).Hostname()
	if !strings.Contains(name, ".") {
		return true
	}
	if _, err := netip.ParseAddr(name); err == nil {
		return true
	}
	_, overTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return !overTCP || slices.ContainsFunc(a.hosts, func(host string) bool { return strings.EqualFold(host, name) })
}

func isProbe(path string) bool {
	switch path {
	case "/v2/health/live", "/v2/health/ready", "/health", grpcService + "ServerLive", grpcService + "ServerReady":
		return true
	}
	return false
}
