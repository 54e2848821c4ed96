package redisrl

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// undo cancels a call and gives back what it may have been granted, although its caller heard only err.
func (c *Client) undo(r request, err error, wasCancelled bool) {
	if wasCancelled || errors.Is(err, errClosed) || errors.Is(err, ErrNotReplicated) {
		c.withdraw(c.finishing, r)
		return
	}
	if r.isNamedByCaller || r.standsInOutage && isOutage(err) {
		r.undo = nil
	}
	select {
	case c.doubts <- struct{}{}:
		// Most calls that fail in an outage were never granted, so these do not hold up Close.
		c.withdraw(c.open, r)
		<-c.doubts
	default:
	}
}

func (c *Client) withdraw(until context.Context, r request) {
	if r.cancellation != nil {
		c.sendUntilAnswered(until, upkeep(r.cancellation.words...), defaultLease)
	}
	if r.undo != nil {
		c.keepSending(until, *r.undo, r.undoFor)
	}
}

// awaitTurn holds a call back while an earlier one with its name is under way. The undo of that one
// could otherwise give back what this one is granted.
func (c *Client) awaitTurn(ctx context.Context, undo request) (endTurn func(), err error) {
	name, ended := fmt.Sprintf("%q", undo.words), make(chan struct{})
	for {
		earlier, isTaken := c.turns.LoadOrStore(name, ended)
		if !isTaken {
			return func() {
				c.turns.Delete(name)
				close(ended)
			}, nil
		}
		select {
		case <-earlier.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// later goes on with a release or a settlement in the background.
func (c *Client) later(r request, within time.Duration) {
	if !c.begin() {
		// Close may be waiting for the caller, and would not wait for a new goroutine.
		c.keepSending(c.finishing, r, within)
		return
	}
	go func() {
		defer c.cleanups.Done()
		c.keepSending(c.finishing, r, within)
	}()
}

// keepSending wants two answers. Until the server has seen a call's connection close, it can still
// grant the call, which it will have by the time it gets a second release.
func (c *Client) keepSending(until context.Context, r request, within time.Duration) {
	if c.sendUntilAnswered(until, r, within) {
		c.sendUntilAnswered(until, r, within)
	}
}

// sendUntilAnswered is false if it gives up.
func (c *Client) sendUntilAnswered(until context.Context, r request, within time.Duration) bool {
	r.isBackground = true
	for giveUpAt := time.Now().Add(within); ; {
		ctx, cancel := context.WithTimeout(context.Background(), replyGrace)
		_, err := c.call(ctx, r)
		cancel()
		if !mayPass(err) && !errors.Is(err, context.DeadlineExceeded) {
			return true
		}
		if errors.Is(err, errClosed) || time.Now().After(giveUpAt) || !sleep(until, min(within/retriesPerLease, longestPause)) {
			c.options.Logger.Warn("redisrl: gave up", "command", r.words[0], "key", r.key(), "error", err)
			return false
		}
	}
}
