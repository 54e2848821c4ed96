package redisrl

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

// waitOnLine blocks a connection, for a server or an ACL user without inboxes.
func (c *Client) waitOnLine(ctx context.Context, r request, endsAt time.Time) (any, error) {
	// A call that is sent late or again has its whole WAIT, so the library must end it.
	cutAt := endsAt.Add(endGrace)
	if r.isDurable && c.options.Replicas > 0 {
		cutAt = cutAt.Add(c.options.ReplicaTimeout)
	}
	inTime, cancel := context.WithDeadline(ctx, cutAt)
	defer cancel()
	for failures := 0; !hasEnded(inTime); failures++ {
		n, err := c.reach(ctx, r.key())
		if err != nil {
			return nil, err
		}
		reply, err := c.routed(inTime, r.key(), func(node *redis.Client, isAsking bool) (any, error) {
			return c.block(inTime, node, r, isAsking)
		})
		if err != nil && hasEnded(inTime) {
			break
		}
		if !isWorthOutlasting(err) {
			return reply, err
		}
		// One failure may be only a cut connection. Sent again this soon, the call keeps its place.
		if failures == 0 {
			continue
		}
		if !errors.Is(err, errNoReply) {
			return nil, err
		}
		if err = n.judge(err, time.Now()); n.outage() != nil {
			return nil, err
		}
		sleep(inTime, min(time.Duration(failures)*shortestBackoff, longestBackoff))
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return c.send(ctx, r.waiting.withoutWait())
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
