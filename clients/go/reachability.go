package redisrl

import (
	"fmt"
	"sync/atomic"
	"time"
)

// An older failure is no evidence. A burst of calls would pass on it, long after the node was back.
const failureLifetime = 5 * time.Second

// reachability remembers that something cannot be reached, so that only one call at a time waits for it.
type reachability struct {
	failure   atomic.Pointer[failure]
	isProbing atomic.Bool
}

type failure struct {
	err error
	at  time.Time
}

func (r *reachability) remember(cause error) {
	r.failure.Store(&failure{fmt.Errorf("%w: %w", errNotSent, cause), time.Now()})
}

func (r *reachability) forget() { r.failure.Store(nil) }

// outage is nil unless a failure is remembered.
func (r *reachability) outage() error {
	last := r.failure.Load()
	if last == nil || time.Since(last.at) > failureLifetime && !r.isProbing.Load() {
		return nil
	}
	return last.err
}

// admit gives the remembered outage, unless this is the one call that probes and its probe ends that.
func (r *reachability) admit(probe func()) error {
	outage := r.outage()
	if outage == nil || !r.isProbing.CompareAndSwap(false, true) {
		return outage
	}
	defer r.isProbing.Store(false)
	probe()
	return r.outage()
}
