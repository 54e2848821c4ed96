package redisrl

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A reply may come so much later than its wait ends before the server counts as down.
	replyGrace   = 2 * time.Second
	shortestPoll = 50 * time.Millisecond
	longestPoll  = 500 * time.Millisecond
	// The module takes no longer wait.
	longestWait = 3650 * 24 * time.Hour
)

// try is one sending of a call that may wait. The zero value is the first.
type try struct {
	elapsed time.Duration
	isPoll  bool
	isLast  bool
}

// left is the WAIT to send.
func (t try) left(wait time.Duration) time.Duration {
	if t.isPoll || t.isLast {
		return 0
	}
	return min(wait, longestWait) - t.elapsed
}

type waiting struct {
	longest time.Duration
	words   func(try) []any
	// This says whether a refused poll is worth another.
	mayFit func(refusal values, elapsed time.Duration) bool
}

// waitingUpTo adds WAIT to a lock or a claim.
func (r request) waitingUpTo(wait time.Duration, mayFit func(values, time.Duration) bool) request {
	if wait > 0 {
		words := r.words[:len(r.words):len(r.words)]
		r.waiting = &waiting{wait, func(t try) []any {
			if left := t.left(wait); left > 0 {
				return append(words, "WAIT", millis(left))
			}
			return words
		}, mayFit}
	}
	return r
}

// bounded ends a wait by its deadline, whatever the client's timeouts and retries are, or at Close.
func (c *Client) bounded(ctx context.Context, r request) (context.Context, context.CancelFunc) {
	if r.waiting == nil {
		return ctx, func() {}
	}
	patience := min(r.waiting.longest, longestWait) + replyGrace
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

// wait blocks on the server if a connection is free for that, and polls if not.
func (c *Client) wait(ctx context.Context, r request) (any, error) {
	if _, err := c.reach(ctx, r.key()); err != nil {
		return nil, err
	}
	start, outagesInARow := time.Now(), 0
	for elapsed := time.Duration(0); elapsed < r.waiting.longest; elapsed = time.Since(start) {
		// One outage may be only a cut connection. After two, the client's own retries must decide.
		if outagesInARow < 2 {
			r.words = r.waiting.words(try{elapsed: elapsed})
			reply, err := c.routed(ctx, r.key(), func(node *redis.Client, isAsking bool) (any, error) {
				return c.block(ctx, node, r, isAsking)
			})
			if ctx.Err() != nil || errors.Is(err, ErrNotReplicated) || !errors.Is(err, ErrUnavailable) {
				return reply, err
			}
			if !errors.Is(err, errPoolFull) {
				// Sent again this soon, the call keeps its place.
				outagesInARow++
				continue
			}
		}
		r.words, outagesInARow = r.waiting.words(try{isPoll: true}), 0
		reply, err := c.send(ctx, r)
		if err != nil || valuesOf(reply).isAllowed() {
			return reply, err
		}
		if !r.waiting.mayFit(valuesOf(reply), time.Since(start)) {
			break
		}
		if !sleep(ctx, min(shortestPoll+rand.N(longestPoll-shortestPoll), r.waiting.longest-time.Since(start))) {
			return nil, ctx.Err()
		}
	}
	r.words = r.waiting.words(try{isLast: true})
	return c.send(ctx, r)
}

func (c *Client) block(ctx context.Context, node *redis.Client, r request, isAsking bool) (any, error) {
	line, err := c.lines.take(ctx, node)
	if err != nil {
		return nil, err
	}
	// Closing the connection is what takes a waiter out of the server's queue.
	stop := context.AfterFunc(ctx, func() { _ = line.client.Close() })
	reply, err := c.exchange(ctx, line.client, r, isAsking)
	c.lines.giveBack(line, stop() && err == nil)
	c.nodeOf(node).note(err)
	if errors.Is(err, errClosed) {
		return nil, errOverdue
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
