package redisrl

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

const maxRedirects = 3

// loadSlots makes a cluster client get its first map. Until it has one, the cluster counts as one node.
func (c *Client) loadSlots(ctx context.Context, key string) error {
	cluster, isCluster := c.rdb.(*redis.ClusterClient)
	if !isCluster || c.hasSlots.Load() {
		return nil
	}
	var err error
	load := func() {
		_, err = c.primary(ctx, key)
		if err == nil || errors.Is(err, redis.ErrClusterTopologyUnhealthy) {
			c.hasSlots.Store(true)
		} else if errors.Is(err, errNoReply) {
			err = hiddenMistake(ctx, cluster, err)
		}
		switch {
		case c.hasSlots.Load() || !errors.Is(err, errNoReply):
			c.seeds.forget()
		case !hasEnded(ctx):
			c.seeds.remember(err)
		}
	}
	if c.seeds.outage() == nil {
		load()
	} else if outage := c.seeds.admit(load); outage != nil {
		return outage
	}
	return err
}

// hiddenMistake asks each seed by itself. go-redis reports only the first error that it meets, so one
// seed that is down would hide that the others refuse the password.
func hiddenMistake(ctx context.Context, cluster *redis.ClusterClient, outage error) error {
	options := cluster.Options()
	if len(options.Addrs) < 2 {
		return outage
	}
	for _, address := range options.Addrs {
		alone := *options
		alone.Addrs, alone.DialerRetries = []string{address}, 1
		seed := redis.NewClusterClient(&alone)
		_, err := seed.MasterForKey(ctx, "")
		_ = seed.Close()
		if err = translated(err); err != nil && !errors.Is(err, ErrUnavailable) {
			return err
		}
	}
	return outage
}

// reloadSlots makes a cluster client look for a new primary. go-redis does so only for calls that it
// may retry, so a quiet client would send its commits to the dead one until the lease ends.
func (c *Client) reloadSlots(ctx context.Context) {
	if cluster, isCluster := c.rdb.(*redis.ClusterClient); isCluster {
		cluster.ReloadState(ctx)
	}
}

// routed follows a cluster's redirections, for calls that must choose their own connection.
func (c *Client) routed(ctx context.Context, key string, send func(*redis.Client, bool) (any, error)) (any, error) {
	first, err := c.primary(ctx, key)
	if err != nil {
		return nil, err
	}
	target := first.client
	cluster, isCluster := c.rdb.(*redis.ClusterClient)
	for redirects, isAsking := 0, false; ; redirects++ {
		reply, err := send(target, isAsking)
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
		if target = masterAt(ctx, cluster, address); target == nil {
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
