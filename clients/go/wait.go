package redisrl

import (
	"context"
	"errors"
	"time"
)

const (
	// A reply may come so much later than its wait ends before the server counts as down.
	replyGrace = 2 * time.Second
	// The server gets so long to end a wait by itself, before the library does.
	endGrace = 100 * time.Millisecond
	// The module takes no longer wait.
	longestWait = 3650 * 24 * time.Hour

	shortestBackoff = 10 * time.Millisecond
	longestBackoff  = 500 * time.Millisecond
)

// waiting is what only a call that may wait has.
type waiting struct {
	longest time.Duration
	// This is the last try of a call that had no connection to block on.
	withoutWait func() request
	// This gives the call under a new receipt. It is nil if the caller chose the name, or there is none.
	renamed func() request
}

// waitingUpTo adds WAIT to a lock or a claim.
func (r request) waitingUpTo(wait time.Duration) request {
	if wait <= 0 {
		return r
	}
	waiter := r.withOption("WAIT", millis(min(wait, longestWait)))
	waiter.waiting = &waiting{longest: min(wait, longestWait), withoutWait: func() request { return r }}
	return waiter
}

// bounded ends a wait by its deadline, whatever the client's timeouts and retries are, or at Close.
func (c *Client) bounded(ctx context.Context, r request) (context.Context, context.CancelFunc) {
	if r.waiting == nil {
		return ctx, func() {}
	}
	patience := r.waiting.longest + replyGrace
	if c.options.Replicas > 0 {
		patience += c.options.ReplicaTimeout
	}
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(patience, func() { cancel(c.overdue(ctx, r.key())) })
	stop := context.AfterFunc(c.open, func() { cancel(errClosed) })
	return ctx, func() {
		timer.Stop()
		stop()
		cancel(nil)
	}
}

// overdue gives the error of a wait whose reply should have come by now.
func (c *Client) overdue(ctx context.Context, key string) error {
	// A cluster client that still has no map would block here.
	ended, cancel := context.WithCancel(ctx)
	cancel()
	n, err := c.primary(ended, key)
	if err != nil {
		return errOverdue
	}
	return n.judge(errOverdue, time.Now().Add(-replyGrace))
}

// wait leaves in r what must be cancelled and given back if it fails.
func (c *Client) wait(ctx context.Context, r *request) (any, error) {
	endsAt := time.Now().Add(r.waiting.longest)
	hasInboxes, err := c.hasInboxes(ctx, r.key())
	if err != nil {
		return nil, err
	}
	if hasInboxes {
		call := queuedCall{client: c, request: r, endsAt: endsAt}
		reply, err := call.run(ctx)
		if !c.isExplainedByAnOldModule(ctx, r.key(), err) {
			return reply, err
		}
		// A failover has led to a server with an older module.
		r.cancellation = nil
		c.doWithoutInboxes(err)
	}
	reply, err := c.waitOnLine(ctx, *r, endsAt)
	if errors.Is(err, ErrModuleMissing) {
		// The module that is loaded next may have inboxes.
		c.inboxSupport.state.Store(supportUnknown)
	}
	return reply, err
}

// sleep is false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
