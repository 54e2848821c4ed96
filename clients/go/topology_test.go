package redisrl_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"redis-rl.invalid/redisrl"
)

func TestClusterCallsGoStraightToTheirNode(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	nodes, rdb := startCluster(t)
	rl := clientOn(t, rdb, redisrl.Options{Label: strings.Repeat("l", 99)})
	keys := []string{"plain", "{tag}k", "", "a}b", "}{", "{}x", "{open", "\xff\x00", strings.Repeat("é", 200), strings.Repeat("x", 127) + "{late}"}
	for index := range 20 {
		keys = append(keys, fmt.Sprint("key", index))
	}
	for _, key := range keys {
		noError(t, rl.Reserve(ctx, hour, []redisrl.Rule{redisrl.Slots(key, 1, hour)}, func(_ context.Context, r *redisrl.Reservation) error {
			equal(t, nodes[0].run("CLUSTER", "KEYSLOT", r.Receipt), nodes[0].run("CLUSTER", "KEYSLOT", key))
			return nil
		}))
		noError(t, rl.Lock(ctx, key, redisrl.LockOptions{Wait: hour}, nothing))
		equal(t, must(rl.All(ctx, redisrl.Fixed(key, 1, hour))).Allowed, true)
		equal(t, must(rl.Limit(ctx, redisrl.Fixed(key, 1, hour))).Allowed, false)
	}
	for _, node := range nodes {
		equal(t, node.info("errorstat_MOVED"), "")
	}
	seen := map[string]bool{}
	noError(t, rl.Scan(ctx, redisrl.ScanOptions{Kind: "fixed"}, func(key string, _ redisrl.Info) error {
		seen[key] = true
		return nil
	}))
	equal(t, []int{len(seen), len(must(rl.Top(ctx, 100, false)))}, []int{len(keys), len(keys)})
}

func TestALockAndItsWaiterFollowTheirSlot(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	nodes, rdb := startCluster(t)
	rl, from, to := clientOn(t, rdb, redisrl.Options{}), nodes[1], nodes[0]
	slot := from.run("CLUSTER", "KEYSLOT", key)
	var waiter <-chan error
	noError(t, rl.Lock(ctx, key, redisrl.LockOptions{Lease: 2 * shortLease}, func(held context.Context, fence int64) error {
		waiter = inBackground(func() error {
			return rl.Lock(ctx, key, redisrl.LockOptions{Wait: hour}, func(_ context.Context, next int64) error {
				if next <= fence {
					return errWork
				}
				return nil
			})
		})
		from.awaitWaiters(key, 1)
		to.run("CLUSTER", "SETSLOT", slot, "IMPORTING", from.run("CLUSTER", "MYID"))
		from.run("CLUSTER", "SETSLOT", slot, "MIGRATING", to.run("CLUSTER", "MYID"))
		from.run("MIGRATE", "127.0.0.1", to.port, key, 0, patience.Milliseconds())

		// While the slot moves, calls get ASK.
		to.awaitRenewals(1)
		equal(t, must(rl.Limit(ctx, redisrl.Fixed("{a}new", 1, hour).Wait(hour))).Allowed, true)
		for _, node := range []*server{to, from} {
			node.run("CLUSTER", "SETSLOT", slot, "NODE", to.run("CLUSTER", "MYID"))
		}
		to.awaitWaiters(key, 1)
		to.awaitRenewals(1)
		return held.Err()
	}))
	noError(t, receive(t, waiter))
	to.awaitGone(key)
}

func TestAnUncoveredSlotIsAnOutage(t *testing.T) {
	t.Parallel()
	nodes, rdb := startCluster(t)
	slot := nodes[0].run("CLUSTER", "KEYSLOT", key)
	for _, node := range nodes {
		node.run("CLUSTER", "DELSLOTS", slot)
	}
	rl := clientOn(t, rdb, redisrl.Options{WhenDown: redisrl.Allow})
	equal(t, must(rl.Limit(t.Context(), redisrl.Fixed(key, 1, hour))).Unchecked, true)
	isError(t, rl.Lock(t.Context(), key, redisrl.LockOptions{Wait: hour}, nil), redisrl.ErrUnavailable)
}

// Nothing but upkeep is sent after the kill, and go-redis reloads its map for none of that.
func TestAQuietClusterClientFollowsAFailover(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	nodes, rdb := startCluster(t)
	primary := nodes[1]
	replica := addClusterReplica(t, primary, nodes)
	paying := clientOn(t, rdb, redisrl.Options{})
	locking := clientOn(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].address}}), redisrl.Options{})
	noError(t, locking.Lock(ctx, "{a}lock", redisrl.LockOptions{Lease: 6 * shortLease}, func(held context.Context, _ int64) error {
		outcome := must(paying.Once(ctx, key, hour, redisrl.IdemOptions{Lease: patience / 4}, func(ctx context.Context, claim redisrl.IdemReply) ([]byte, error) {
			eventually(t, "the replica has the lock and the claim", func() bool { return replica.run("DBSIZE") == int64(2) })
			primary.kill()
			replica.run("CLUSTER", "FAILOVER", "TAKEOVER")
			return charge(ctx, claim)
		}))
		equal(t, outcome.Recorded, true)
		before := replica.field("{a}lock", "ttl_ms").(int64)
		eventually(t, "the lock is renewed or lost", func() bool {
			left, _ := replica.field("{a}lock", "ttl_ms").(int64)
			isRenewed := left > before
			before = left
			return isRenewed || held.Err() != nil
		})
		return held.Err()
	}))
	replica.awaitFinished("RL.IDEM")
	replica.awaitGone("{a}lock")
}

func startSentinel(t *testing.T, options redisrl.Options) (primary, replica, sentinel *server, rl *redisrl.Client) {
	primary, replica = startPair(t)
	sentinel = startBare(t, []string{"--sentinel"},
		fmt.Sprint("sentinel monitor main 127.0.0.1 ", primary.port, " 1"),
		"sentinel down-after-milliseconds main 2000", "sentinel failover-timeout main 5000")
	eventually(t, "Sentinel knows the replica", func() bool {
		return strings.Contains(fmt.Sprint(sentinel.run("SENTINEL", "REPLICAS", "main")), "master-link-status:ok")
	})
	rdb := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.address}})
	return primary, replica, sentinel, clientOn(t, rdb, options)
}

func TestAPaymentIsCommittedAcrossASentinelFailover(t *testing.T) {
	t.Parallel()
	primary, replica, _, rl := startSentinel(t, redisrl.Options{})
	outcome := must(rl.Once(t.Context(), key, hour, redisrl.IdemOptions{Lease: patience}, func(ctx context.Context, claim redisrl.IdemReply) ([]byte, error) {
		eventually(t, "the replica has the claim", func() bool { return !replica.isFree() })
		primary.kill()
		return charge(ctx, claim)
	}))
	equal(t, outcome.Recorded, true)
	replica.awaitFinished("RL.IDEM")
	equal(t, must(rl.Once(t.Context(), key, hour, redisrl.IdemOptions{Wait: hour}, nil)).Replayed, true)
}

// After SENTINEL FAILOVER the old primary still takes writes for some seconds.
func TestAReplacedPrimaryStartsNoWork(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	primary, replica, sentinel, rl := startSentinel(t, redisrl.Options{Replicas: redisrl.NoReplicas})
	primary.run("RL.LOCK", key, "other", "1h")
	stranded := inBackground(func() error { return rl.Lock(ctx, key, redisrl.LockOptions{Wait: hour}, nothing) })
	primary.awaitWaiters(key, 1)
	eventually(t, "the replica has the lock", func() bool { return !replica.isFree() })

	eventually(t, "the failover starts", func() bool { return sentinel.rdb.Do(ctx, "SENTINEL", "FAILOVER", "main").Err() == nil })
	eventually(t, "the client has switched", func() bool {
		rl.Limit(ctx, redisrl.Fixed("probe", 1<<40, hour))
		return replica.info("role") == "master" && replica.calls("rl.fixed") > 0
	})
	noError(t, rl.Lock(ctx, "fresh", redisrl.LockOptions{Wait: hour}, func(context.Context, int64) error {
		equal(t, replica.field("fresh", "kind"), "lock")
		return nil
	}))
	// The old primary may have become a replica by now, and then refuses this.
	primary.rdb.Do(ctx, "RL.RELEASE", key, "other")
	replica.awaitWaiters(key, 1)
	replica.run("RL.RELEASE", key, "other")
	noError(t, receive(t, stranded))
}
