package redisrl

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// NoReplicas is the value of [Options.Replicas] with which no call waits for a replica.
const NoReplicas = -1

const replicasRememberedFor = 2 * time.Second

// replicaMemory is what is known of one node's replicas. Its times count from processStart.
type replicaMemory struct {
	// This is nil until the node has been asked.
	hasReplicas     atomic.Pointer[bool]
	knownUntilNanos atomic.Int64
	fellShortNanos  atomic.Int64
}

// replicasFor says how many must confirm a call. By default one confirms what is exclusive, if the node has any.
func (c *Client) replicasFor(ctx context.Context, r request) (int, error) {
	if r.repeat == nil || c.options.Replicas == 0 && !r.isExclusive {
		return 0, nil
	}
	if c.options.Replicas != 0 {
		return max(c.options.Replicas, 0), nil
	}
	if err := c.loadSlots(ctx, r.key()); err != nil {
		return 0, err
	}
	n, err := c.primary(ctx, r.key())
	if err != nil {
		return 0, err
	}
	hasReplicas := n.hasReplicas.Load()
	// A commit must not queue behind new calls to ask, so any earlier answer serves it.
	if hasReplicas == nil || !r.isUpkeep && int64(time.Since(processStart)) > n.knownUntilNanos.Load() {
		count, err := c.send(ctx, request{words: []any{"RL.REPLICAS", r.key()}, isUpkeep: r.isUpkeep})
		if err != nil {
			return 0, err
		}
		hasReplicas = new(count != int64(0))
		n.hasReplicas.Store(hasReplicas)
		n.knownUntilNanos.Store(int64(time.Since(processStart) + replicasRememberedFor))
	}
	if *hasReplicas {
		return 1, nil
	}
	return 0, nil
}

// confirm sends the call's repeat, and then Redis's WAIT on the same connection, which covers the call too.
func (c *Client) confirm(ctx context.Context, r request, needed int) error {
	n, err := c.primary(ctx, r.key())
	if err != nil {
		return err
	}
	queuedNanos := int64(time.Since(processStart))
	for _, seats := range []chan struct{}{n.confirmingSeats, n.seats} {
		select {
		case seats <- struct{}{}:
			defer func() { <-seats }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if err := n.outage(); err != nil {
		return err
	}
	timeout := c.options.ReplicaTimeout
	// Those who queued behind a replica that has fallen silent must not each wait for it in turn.
	if n.fellShortNanos.Load() > queuedNanos {
		timeout = 0
	}
	start := time.Now()
	reply, err := c.routed(ctx, r.key(), func(node *redis.Client, isAsking bool) (any, error) {
		if readTimeout := node.Options().ReadTimeout; readTimeout > 0 {
			node = node.WithTimeout(readTimeout + timeout)
		}
		// Redis reads 0 as no limit.
		return exchange(ctx, node, isAsking, r.repeat, []any{"WAIT", needed, max(timeout.Milliseconds(), 1)})
	})
	stands, confirmed := valuesOf(reply).number(0) > 0, valuesOf(reply).number(1)
	switch n.note(err); {
	case errors.Is(err, errNoReply) && !hasEnded(ctx):
		err = n.judge(err, start)
	case err != nil:
	case !stands:
		err = fmt.Errorf("%w: the node that has the key now does not know of the call", ErrNotReplicated)
	case confirmed < int64(needed):
		n.fellShortNanos.Store(int64(time.Since(processStart)))
		err = fmt.Errorf("%w: %d of %d", ErrNotReplicated, confirmed, needed)
	}
	if err != nil {
		n.knownUntilNanos.Store(0)
	}
	return err
}

// confirmCommit fails only in an outage, since a failover may then have lost the commit.
func (c *Client) confirmCommit(ctx context.Context, r request) error {
	needed, err := c.replicasFor(ctx, r)
	if needed > 0 {
		err = c.confirm(ctx, r, needed)
	}
	if err == nil || isOutage(err) && !errors.Is(err, ErrNotReplicated) {
		return err
	}
	// The work is done, so its commit stands.
	c.options.Logger.Warn("redisrl: a failover could lose this commit", "key", r.key(), "error", err)
	return nil
}

// exchange sends commands in one round trip on one connection, and gives their replies.
func exchange(ctx context.Context, node *redis.Client, isAsking bool, commands ...[]any) (any, error) {
	pipe := node.Pipeline()
	if isAsking {
		pipe.Do(ctx, "ASKING")
	}
	var sent []*redis.Cmd
	for _, words := range commands {
		sent = append(sent, pipe.Do(ctx, words...))
	}
	_, err := pipe.Exec(ctx)
	var replies []any
	for _, cmd := range sent {
		replies = append(replies, cmd.Val())
	}
	return replies, translated(err)
}
