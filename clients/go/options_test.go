package redisrl_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"redis-rl.invalid/redisrl"
)

func scanned(t *testing.T, rl *redisrl.Client, options redisrl.ScanOptions) (keys []string) {
	noError(t, rl.Scan(t.Context(), options, func(key string, _ redisrl.Info) error {
		keys = append(keys, key)
		return nil
	}))
	slices.Sort(keys)
	return keys
}

func TestAWholeCallWaitsAndAnUrgentOnePassesIt(t *testing.T) {
	ctx, s, rl := setUp(t)
	rule, urgent := redisrl.Fixed(key, 10, time.Minute), redisrl.CallOptions{Priority: 1}
	must(rl.Limit(ctx, rule.Cost(5)))
	batch := inBackground(func() bool {
		return must(rl.AllWith(ctx, redisrl.CallOptions{Wait: hour}, rule.Cost(10), redisrl.Fixed("seen", 1, hour).Shadow())).Allowed
	})
	s.awaitWaiters(key, 1)
	equal(t, slices.Contains(scanned(t, rl, redisrl.ScanOptions{Status: redisrl.StatusWaited}), key), true)
	equal(t, must(rl.All(ctx, rule)).Allowed, false)
	equal(t, must(rl.Limit(ctx, rule.Priority(1))).Allowed, true)
	equal(t, must(rl.AllWith(ctx, urgent, rule)).Allowed, true)
	equal(t, must(rl.TryReserveWith(ctx, urgent, "receipt", hour, rule)).Allowed, true)
	noError(t, rl.ReserveWith(ctx, urgent, hour, []redisrl.Rule{rule}, func(context.Context, *redisrl.Reservation) error { return nil }))
	s.run("DEL", key)
	equal(t, receive(t, batch), true)
}

func TestASlotHasAWeight(t *testing.T) {
	ctx, _, rl := setUp(t)
	slots := redisrl.Slots(key, 10, hour)
	equal(t, must(rl.TryReserve(ctx, "first", hour, slots.Cost(6))).Remaining, 4)
	equal(t, must(rl.TryReserve(ctx, "second", hour, slots.Cost(5))).Allowed, false)
	equal(t, must(rl.TryLock(ctx, key, "ann", "1", redisrl.LockOptions{Permits: 10, Cost: 11})).RetryAfter < 0, true)
}

func TestAPrefixStartsEveryKey(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	nodes, rdb := startCluster(t)
	// The user may touch no other key, and a pattern must not take the brackets for a set.
	const prefix = "app[1]:"
	for _, node := range nodes {
		node.run("ACL", "SETUSER", "default", "resetkeys", `~app\[1]:*`, "~app1:*")
	}
	rl, neighbour := clientOn(t, rdb, redisrl.Options{Prefix: prefix}), clientOn(t, rdb, redisrl.Options{Prefix: "app1:"})
	makeEveryCall(t, rl, prefix, "{a}")
	for _, key := range []string{"plain", "", "a}b", strings.Repeat("x", 200)} {
		noError(t, rl.Reserve(ctx, hour, []redisrl.Rule{redisrl.Slots(key, 1, hour)}, func(ctx context.Context, r *redisrl.Reservation) error {
			equal(t, must(rl.Extend(ctx, key, prefix+r.Receipt, 2*hour)), 2*hour)
			return nil
		}))
		equal(t, must(rl.Info(ctx, key)), nil)
	}
	for _, rl := range []*redisrl.Client{rl, neighbour} {
		for _, key := range []string{"banned", "other"} {
			must(rl.Ban(ctx, key, hour))
			equal(t, must(rl.Limit(ctx, redisrl.Fixed(key, 1, hour))).Allowed, false)
		}
		noError(t, rl.Override(ctx, "raised", 5, hour))
	}
	equal(t, len(must(rl.Top(ctx, 10, false))), 2)
	equal(t, must(rl.TopMatching(ctx, "ban*", 10, false)), []redisrl.Refusals{{Key: "banned", Count: 1}})
	equal(t, scanned(t, rl, redisrl.ScanOptions{Status: redisrl.StatusOverridden}), []string{"raised"})
	equal(t, []bool{must(rl.Unban(ctx, "banned")), must(rl.EndOverride(ctx, "raised"))}, []bool{true, true})
}

func TestAnAcquiredLockIsHeldUntilItIsReleased(t *testing.T) {
	ctx, s, rl := setUp(t)
	asking, cancel := context.WithCancel(ctx)
	held := must(rl.Acquire(asking, key, redisrl.LockOptions{Lease: shortLease}))
	cancel()
	s.awaitRenewals(4)
	noError(t, held.Context().Err())
	equal(t, statusOf(errorOf(rl.Acquire(ctx, key, redisrl.LockOptions{}))), redisrl.StatusBusy)

	next := inBackground(func() *redisrl.HeldLock {
		return must(rl.Acquire(ctx, key, redisrl.LockOptions{Lease: shortLease, Wait: hour}))
	})
	s.awaitWaiters(key, 1)
	noError(t, held.Release())
	noError(t, held.Release())
	isError(t, held.Context().Err(), context.Canceled)

	second := receive(t, next)
	equal(t, second.Fence > held.Fence, true)
	s.run("DEL", key)
	receive(t, second.Context().Done())
	isError(t, context.Cause(second.Context()), redisrl.ErrLeaseLost)
	isError(t, second.Release(), redisrl.ErrLeaseLost)
}
