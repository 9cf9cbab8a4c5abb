//go:build cgo

package cgo

import (
	"maps"
	"slices"
)

// Providers returns the execution providers that the session was made with, other than the CPU's.
func (s *Session) Providers() []Provider { return cloneProviders(s.providers) }

func cloneProviders(providers []Provider) []Provider {
	providers = slices.Clone(providers)
	for i := range providers {
		providers[i].Name = providers[i].FullName()
		providers[i].Options = maps.Clone(providers[i].Options)
	}
	return providers
}

// CheckProvider makes a small session on an execution provider, which loads its libraries
// and checks its options.
func (e *Env) CheckProvider(p Provider) error {
	if err := acquire(e); err != nil {
		return err
	}
	defer e.release()
	return e.checkProviders([]Provider{p})
}

func (e *Env) checkProviders(providers []Provider) error {
	s, err := e.newBuiltin(identityModel(), SessionOptions{Providers: providers, DisableCPUArena: true})
	s.Close()
	return err
}
