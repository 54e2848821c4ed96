package redisrl

import (
	"fmt"
	"sync/atomic"
	"time"
)

const (
	// An older failure is no evidence. A burst of calls would pass on it, long after the node was back.
	failureLifetime = 5 * time.Second
	probePatience   = 200 * time.Millisecond
)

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

// admitBriefly is as admit, but a node that hangs keeps the call only for probePatience. Otherwise each
// call of a lone worker would be the probe, and take a whole timeout. The probe goes on meanwhile.
func (r *reachability) admitBriefly(probe func()) error {
	outage := r.outage()
	if outage == nil || r.isProbing.Load() {
		return outage
	}
	if !isTimeout(outage) {
		return r.admit(probe)
	}
	verdict := make(chan error, 1)
	go func() { verdict <- r.admit(probe) }()
	select {
	case outage = <-verdict:
		return outage
	case <-time.After(probePatience):
		return r.outage()
	}
}
