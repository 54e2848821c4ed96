package redisrl

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const maxRedirects = 3

// request is one command, and what is needed to send it safely.
type request struct {
	// The first word after the command is always a key.
	words []any
	// Upkeep may use the whole pool, and is never resent behind the library's back.
	isUpkeep bool
	// Replicas must confirm it, if the client has any.
	isDurable bool
	// This is set on a call that may wait.
	waiting *waiting
	// This gives back what the call may have been granted.
	undo *request
	// For so long the undo is tried if the caller never hears the answer. It is 0 for callers'
	// own owners, since those may send the call again.
	undoFor time.Duration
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

func (r request) key() string { return r.words[1].(string) }

func (r request) cmd(ctx context.Context) (*redis.Cmd, redis.Cmder) {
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
func (c *Client) call(ctx context.Context, r request) (any, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	// Upkeep goes on after Close, which waits for it.
	if !r.isUpkeep && !c.begin() {
		return nil, errClosed
	}
	if ctx.Done() == nil && r.waiting == nil && r.undo == nil {
		if !r.isUpkeep {
			defer c.cleanups.Done()
		}
		return c.send(ctx, r)
	}
	sending, cancel := c.bounded(ctx, r)
	defer cancel()
	type answer struct {
		reply any
		err   error
	}
	answers := make(chan answer)
	c.workers.run(c.open, func() {
		if !r.isUpkeep {
			defer c.cleanups.Done()
		}
		reply, err := c.sendOrWait(sending, r)
		if errors.Is(err, ErrNotReplicated) && r.undo != nil {
			// If this fails, the tries below follow.
			_, _ = c.send(sending, *r.undo)
		}
		wasCancelled := ctx.Err() != nil
		isInDoubt := err != nil && (sending.Err() != nil || errors.Is(err, ErrUnavailable))
		select {
		case answers <- answer{reply, err}:
		case <-sending.Done():
			wasCancelled, isInDoubt = ctx.Err() != nil, isInDoubt || valuesOf(reply).isAllowed()
		}
		// Only now is the call out of the way, so that it cannot land after its undo.
		if isInDoubt {
			c.undo(r, wasCancelled)
		}
	})
	select {
	case got := <-answers:
		// A client with ContextTimeoutEnabled can time out just before its context does.
		if deadline, ok := ctx.Deadline(); ok && got.err != nil && !time.Now().Before(deadline) {
			<-ctx.Done()
		} else if got.err == nil || sending.Err() == nil {
			return got.reply, got.err
		}
	case <-sending.Done():
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, context.Cause(sending)
}

func (c *Client) sendOrWait(ctx context.Context, r request) (any, error) {
	if r.waiting != nil {
		return c.wait(ctx, r)
	}
	return c.send(ctx, r)
}

// send uses a connection of the user's client.
func (c *Client) send(ctx context.Context, r request) (any, error) {
	if !r.isUpkeep {
		node, err := c.node(ctx, r.key())
		if err != nil {
			return nil, translated(err)
		}
		gate := c.gate(node)
		if err := gate.enter(ctx, node.Options().PoolTimeout); err != nil {
			return nil, err
		}
		defer func() { <-gate.seats }()
		reply, err := c.process(ctx, r)
		if err == nil {
			gate.answers.Add(1)
		}
		return reply, err
	}
	return c.process(ctx, r)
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

func (c *Client) node(ctx context.Context, key string) (*redis.Client, error) {
	if cluster, ok := c.rdb.(*redis.ClusterClient); ok {
		return cluster.MasterForKey(ctx, key)
	}
	return c.rdb.(*redis.Client), nil
}

// routed follows a cluster's redirections, for calls that must choose their own connection.
func (c *Client) routed(ctx context.Context, key string, send func(*redis.Client, bool) (any, error)) (any, error) {
	node, err := c.node(ctx, key)
	if err != nil {
		return nil, translated(err)
	}
	cluster, isCluster := c.rdb.(*redis.ClusterClient)
	for redirects, isAsking := 0, false; ; redirects++ {
		reply, err := send(node, isAsking)
		if !isCluster || !errors.Is(err, ErrUnavailable) {
			return reply, err
		}
		cluster.ReloadState(ctx)
		address, isMoved := redis.IsMovedError(err)
		if isAsking = false; !isMoved {
			address, isAsking = redis.IsAskError(err)
		}
		if !isMoved && !isAsking || redirects == maxRedirects {
			return reply, err
		}
		if node = masterAt(ctx, cluster, address); node == nil {
			return reply, err
		}
	}
}

func masterAt(ctx context.Context, cluster *redis.ClusterClient, address string) *redis.Client {
	var found atomic.Pointer[redis.Client]
	// After an error the node is not found, and the redirection is reported.
	_ = cluster.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error {
		if node.Options().Addr == address || node.Options().NodeAddress == address {
			found.Store(node)
		}
		return nil
	})
	return found.Load()
}

// gate keeps new calls to three quarters of a node's pool, so that upkeep never queues behind them.
type gate struct {
	seats   chan struct{}
	answers atomic.Int64
}

func (c *Client) gate(node *redis.Client) *gate {
	options := node.Options()
	known, ok := c.gates.Load(options.Addr)
	if !ok {
		size := options.PoolSize
		if options.MaxActiveConns > 0 {
			size = min(size, options.MaxActiveConns)
		}
		known, _ = c.gates.LoadOrStore(options.Addr, &gate{seats: make(chan struct{}, max(size*3/4, 1))})
	}
	return known.(*gate)
}

func (g *gate) enter(ctx context.Context, timeout time.Duration) error {
	select {
	case g.seats <- struct{}{}:
		return nil
	default:
	}
	answersBefore := g.answers.Load()
	select {
	case g.seats <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(timeout):
	}
	// Any caller can fill a pool. It is an outage only if the server has answered nobody.
	if g.answers.Load() == answersBefore {
		return errNoAnswer
	}
	return errPoolFull
}
