package redisrl

import (
	"context"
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
	// This gives the call under a new receipt. It is nil if the caller chose the name, or there is none.
	renamed func() request
}

// waitingUpTo adds WAIT to a lock or a claim.
func (r request) waitingUpTo(wait time.Duration) request {
	if wait <= 0 {
		return r
	}
	waiter := r.withOption("WAIT", millis(min(wait, longestWait)))
	waiter.waiting = &waiting{longest: min(wait, longestWait)}
	return waiter
}

// bounded ends a wait by its deadline, whatever the client's timeouts and retries are, or at Close.
// After endWait only Close ends it.
func (c *Client) bounded(ctx context.Context, r request) (_ context.Context, endWait func() bool, _ context.CancelFunc) {
	if r.waiting == nil {
		return ctx, nil, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(r.waiting.longest+replyGrace, func() { cancel(c.overdue(ctx, r.key())) })
	stop := context.AfterFunc(c.open, func() { cancel(errClosed) })
	return ctx, timer.Stop, func() {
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

// sleep is false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
