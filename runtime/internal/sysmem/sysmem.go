// Package sysmem says how much memory the process may use.
package sysmem

import (
	"math"
	"sync"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// Limit returns the least of the container's limit and the machine's memory, as they were at the first call.
var Limit = sync.OnceValue(func() int {
	least := uint64(math.MaxInt)
	for _, source := range []memlimit.Provider{memlimit.FromCgroup, memlimit.FromSystem} {
		if limit, err := source(); err == nil {
			least = min(least, limit)
		}
	}
	return int(least)
})
