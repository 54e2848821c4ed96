package redisrl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// request is one command, and what is needed to send it safely.
type request struct {
	// The first word after the command is always a key.
	words []any
	// RL.ALL and RL.RESERVE take their options as one last argument.
	isCombined  bool
	callOptions []string
	// Upkeep may use the whole pool, and is never resent behind the library's back.
	isUpkeep bool
	// Nobody waits for this upkeep.
	isBackground bool
	// Replicas must confirm it, if the client has any.
	isDurable bool
	// This is set on a call that may wait.
	waiting *waiting
	// A wait that collects a lease, and so renews it, notes the time here.
	askedAt *time.Time
	// This takes the call out of the server's queue. It is set while the call may be in it.
	cancellation *request
	// This gives back what the call may have been granted.
	undo *request
	// For so long the undo is tried if the caller never hears the answer.
	undoFor time.Duration
	// The caller chose the owner or the receipt, and may send the call again after an outage.
	isNamedByCaller bool
	// An outage lets the work go ahead, so it undoes nothing.
	standsInOutage bool
}

func command(words ...any) request { return request{words: words} }

func upkeep(words ...any) request { return request{words: words, isUpkeep: true} }

func (r *request) add(isGiven bool, words ...any) {
	if isGiven {
		r.words = append(r.words, words...)
	}
}

// withOption gives a copy that has one more option of the whole call.
func (r request) withOption(words ...string) request {
	if r.isCombined {
		r.callOptions = slices.Concat(r.callOptions, words)
		return r
	}
	r.words = slices.Clip(r.words)
	for _, word := range words {
		r.words = append(r.words, word)
	}
	return r
}

func (r request) isReservation() bool { return r.words[0] == "RL.RESERVE" }

func (r request) namedByCaller() request {
	r.isNamedByCaller, r.undoFor = true, defaultLease
	return r
}

func (r request) key() string { return r.words[1].(string) }

func (r request) cmd(ctx context.Context) (*redis.Cmd, redis.Cmder) {
	if len(r.callOptions) > 0 {
		r.words = append(slices.Clip(r.words), strings.Join(r.callOptions, " "))
	}
	cmd := redis.NewCmd(ctx, r.words...)
	cmd.SetFirstKeyPos(1)
	if r.isUpkeep {
		return cmd, singleTry{cmd}
	}
	return cmd, cmd
}

// singleTry keeps go-redis from resending, since a resent release answers 0 as a lost lease does.
type singleTry struct{ *redis.Cmd }

func (singleTry) NoRetry() bool { return true }

// call returns as soon as ctx ends, which go-redis does not while it reads.
func (c *Client) call(ctx context.Context, r request) (reply any, err error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	done := func() {}
	if r.isUpkeep {
		defer c.delayClose()()
	} else if done, err = c.enter(ctx, r); err != nil {
		return nil, err
	}
	if ctx.Done() == nil && r.waiting == nil && r.undo == nil {
		defer done()
		reply, err = c.send(ctx, r)
	} else {
		reply, err = c.callOnWorker(ctx, r, done)
	}
	if errors.Is(err, errNoReply) || errors.Is(err, context.DeadlineExceeded) {
		c.reloadSlots(ctx)
	}
	return reply, err
}

// enter counts a new call for Close. The function that it gives is for when the call and its undo are over.
func (c *Client) enter(ctx context.Context, r request) (done func(), err error) {
	if !c.begin() {
		return nil, errClosed
	}
	if !r.isNamedByCaller || r.undo == nil {
		return c.cleanups.Done, nil
	}
	endTurn, err := c.awaitTurn(ctx, *r.undo)
	if err != nil {
		c.cleanups.Done()
		return nil, err
	}
	return func() {
		endTurn()
		c.cleanups.Done()
	}, nil
}

func (c *Client) callOnWorker(ctx context.Context, r request, done func()) (any, error) {
	sending, cancel := c.bounded(ctx, r)
	defer cancel()
	type answer struct {
		reply any
		err   error
	}
	answers := make(chan answer)
	c.workers.run(c.open, func() {
		defer done()
		reply, err := c.sendOrWait(sending, &r)
		if errors.Is(err, ErrNotReplicated) && r.undo != nil {
			if _, undoErr := c.send(sending, *r.undo); undoErr == nil {
				r.undo, r.cancellation = nil, nil
			}
		}
		// A wait may have been sent before its last try was held back.
		wasHeldBack := errors.Is(err, errNotSent) && r.waiting == nil
		isInDoubt := err != nil && !wasHeldBack && (sending.Err() != nil || errors.Is(err, ErrUnavailable) || r.cancellation != nil)
		wasCancelled := hasEnded(ctx)
		if err != nil && sending.Err() != nil {
			err = context.Cause(sending)
		}
		select {
		case answers <- answer{reply, err}:
		case <-sending.Done():
			wasCancelled, isInDoubt = hasEnded(ctx), isInDoubt || valuesOf(reply).isAllowed()
			err = cmp.Or(err, context.Cause(sending))
		}
		// Only now is the call out of the way, so that it cannot land after its undo.
		if isInDoubt {
			c.undo(r, err, wasCancelled)
		}
	})
	select {
	case got := <-answers:
		if got.err == nil || !hasEnded(ctx) {
			return got.reply, got.err
		}
		<-ctx.Done()
	case <-sending.Done():
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, context.Cause(sending)
}

// hasEnded also looks at the clock, since a client with ContextTimeoutEnabled can time out just before ctx does.
func hasEnded(ctx context.Context) bool {
	deadline, hasDeadline := ctx.Deadline()
	return ctx.Err() != nil || hasDeadline && !time.Now().Before(deadline)
}

func (c *Client) sendOrWait(ctx context.Context, r *request) (any, error) {
	if r.waiting != nil {
		return c.wait(ctx, r)
	}
	return c.send(ctx, *r)
}

// send uses a connection of the user's client.
func (c *Client) send(ctx context.Context, r request) (any, error) {
	if r.isUpkeep {
		return c.sendUpkeep(ctx, r)
	}
	n, err := c.reach(ctx, r.key())
	if err != nil {
		return nil, err
	}
	if err := n.takeSeat(ctx); err != nil {
		return nil, err
	}
	defer n.leaveSeat()
	start := time.Now()
	reply, err := c.process(ctx, r)
	// The caller's own deadline says nothing about the node.
	if n.note(err); errors.Is(err, errNoReply) && !hasEnded(ctx) {
		err = n.judge(err, start)
	}
	return reply, err
}

// sendUpkeep also tries a node that is remembered as unreachable, since a lease depends on it.
func (c *Client) sendUpkeep(ctx context.Context, r request) (any, error) {
	n, err := c.primary(ctx, r.key())
	if err != nil {
		return nil, err
	}
	if r.isBackground {
		select {
		case n.backgroundSeats <- struct{}{}:
			defer func() { <-n.backgroundSeats }()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	reply, err := c.process(ctx, r)
	n.note(err)
	return reply, err
}

func (c *Client) process(ctx context.Context, r request) (any, error) {
	if !r.isDurable || c.options.Replicas == 0 {
		cmd, sent := r.cmd(ctx)
		err := c.rdb.Process(ctx, sent)
		return cmd.Val(), translated(err)
	}
	return c.routed(ctx, r.key(), func(node *redis.Client, isAsking bool) (any, error) {
		if timeout := node.Options().ReadTimeout; timeout > 0 {
			node = node.WithTimeout(timeout + c.options.ReplicaTimeout)
		}
		return c.exchange(ctx, node, r, isAsking)
	})
}

// exchange sends a call and its WAIT for replicas in one round trip, on one connection.
func (c *Client) exchange(ctx context.Context, node *redis.Client, r request, isAsking bool) (any, error) {
	pipe := node.Pipeline()
	if isAsking {
		pipe.Do(ctx, "ASKING")
	}
	cmd, sent := r.cmd(ctx)
	// Queueing cannot fail.
	_ = pipe.Process(ctx, sent)
	var confirmations *redis.Cmd
	if r.isDurable && c.options.Replicas > 0 {
		confirmations = pipe.Do(ctx, "WAIT", c.options.Replicas, max(c.options.ReplicaTimeout.Milliseconds(), 1))
	}
	_, err := pipe.Exec(ctx)
	reply := cmd.Val()
	if reply == nil {
		return nil, translated(err)
	}
	if confirmations == nil || reply != int64(1) && !valuesOf(reply).isAllowed() {
		return reply, nil
	}
	confirmed, err := confirmations.Int()
	if confirmed >= c.options.Replicas {
		return reply, nil
	}
	err = errors.Join(fmt.Errorf("%w: %d of %d", ErrNotReplicated, confirmed, c.options.Replicas), err)
	if r.undo == nil {
		// The work is done, so its commit stands.
		c.options.Logger.Warn("redisrl: a failover could lose this commit", "key", r.key(), "error", err)
		return reply, nil
	}
	return reply, err
}
