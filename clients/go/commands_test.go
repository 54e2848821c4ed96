package redisrl_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"redis-rl.invalid/redisrl"
)

func TestLimitersAndTheirOptions(t *testing.T) {
	ctx, s, rl := setUp(t, "rl.cl-throttle yes")
	for _, step := range []struct {
		rule redisrl.Rule
		want string
	}{
		{redisrl.Fixed("f", 5, hour).Cost(1).Cost(2), "true 5 3"},
		{redisrl.Fixed("f", 5, hour).Peek(), "true 5 3"},
		{redisrl.Fixed("f", 5, hour).Cost(4), "false 5 3"},
		{redisrl.Fixed("f", 5, hour).Cost(4).Shadow(), "true 5 3"},
		{redisrl.Fixed("f", 5, hour).Cost(4).Force(), "true 5 0"},
		{redisrl.Fixed("f", 5, hour).Ban(2 * hour), "false 5 0"},
		{redisrl.Monthly("m", 5, "Europe/Berlin"), "true 5 4"},
		{redisrl.Slide("s", 5, hour).Grain(time.Minute), "true 5 4"},
		{redisrl.Bucket("b", 5, hour).Burst(1), "true 1 0"},
		{redisrl.Bucket("b", 5, hour).Burst(1).MaxDelay(hour), "true 1 0"},
	} {
		reply := must(rl.Limit(ctx, step.rule))
		equal(t, fmt.Sprint(reply.Allowed, reply.Limit, reply.Remaining), step.want)
	}
	equal(t, s.field("f", "kind"), "ban")
	// A number without a unit counts nanoseconds.
	for _, err := range []error{
		errorOf(rl.Limit(ctx, redisrl.Fixed("tiny", 5, 60))),
		errorOf(rl.All(ctx, redisrl.Bucket("tiny", 5, 60))),
		errorOf(rl.Once(ctx, "tiny", 60, redisrl.IdemOptions{}, nil)),
		rl.Lock(ctx, "tiny", redisrl.LockOptions{Lease: 60}, nil),
	} {
		isMistake(t, err, "at least 1ms")
	}

	reply := must(rl.All(ctx, redisrl.Slide("x", 9, hour), redisrl.Fixed("y", 1, hour).Cost(2)))
	equal(t, fmt.Sprint(reply.Allowed, reply.RetryAfter < 0, reply.Rules[0].Allowed, reply.Rules[0].Remaining), "false true true 9")
	equal(t, must(rl.Throttle(ctx, "t", 0, 1, hour, 1)), redisrl.LimitReply{Allowed: true, Limit: 1, ResetAfter: hour})
	equal(t, must(rl.Throttle(ctx, "t", 0, 1, hour, 1)).RetryAfter > time.Minute, true)
}

func TestMistakesAreNamedAndNeverPass(t *testing.T) {
	ctx, s, _ := setUp(t)
	rl := s.client(redisrl.Options{WhenDown: redisrl.Allow})
	s.run("LPUSH", "list", "x")
	for cause, err := range map[string]error{
		"one word":        errorOf(rl.All(ctx, redisrl.Fixed("k", 1, hour).Align("UTC FORCE"))),
		"COST":            errorOf(rl.Limit(ctx, redisrl.Fixed("k", 1, hour).Cost(-1))),
		"window":          errorOf(rl.Limit(ctx, redisrl.Slide("k", 1, -hour))),
		"no option BURST": errorOf(rl.Limit(ctx, redisrl.Fixed("k", 1, hour).Burst(2))),
		"no option PEEK":  errorOf(rl.TryReserve(ctx, "r", hour, redisrl.Slots("k", 1, hour).Peek())),
		"in CallOptions":  errorOf(rl.All(ctx, redisrl.Fixed("k", 1, hour).Priority(1))),
		"PRIORITY":        errorOf(rl.AllWith(ctx, redisrl.CallOptions{Priority: 101}, redisrl.Fixed("k", 1, hour))),
		"hash tag":        errorOf(redisrl.New(s.rdb, redisrl.Options{WhenDown: redisrl.Allow, Prefix: "a{"})),
		"only in Reserve": errorOf(rl.All(ctx, redisrl.Slots("k", 1, hour))),
		"at least one":    errorOf(rl.All(ctx)),
		"must come from":  errorOf(rl.Limit(ctx, redisrl.Rule{})),
		"WRONGTYPE":       errorOf(rl.Limit(ctx, redisrl.Fixed("list", 1, hour))),
		"MaxLimit":        errorOf(rl.TryPage(ctx, "k", "", redisrl.PageRequest{Limit: 1, Window: hour})),
		"WhenDown":        errorOf(redisrl.New(s.rdb, redisrl.Options{})),
		"*redis.Client":   errorOf(redisrl.New(nil, redisrl.Options{WhenDown: redisrl.Allow})),
	} {
		if err == nil || !strings.Contains(err.Error(), cause) || errors.Is(err, redisrl.ErrUnavailable) {
			t.Errorf("got %v, want an error about %s", err, cause)
		}
	}
	equal[any](t, s.run("DBSIZE"), int64(1))
}

func TestRawLeaseCommands(t *testing.T) {
	ctx, s, rl := setUp(t)
	shared := redisrl.LockOptions{Lease: hour, Shared: true}
	first := must(rl.TryLock(ctx, "l", "ann", "1", shared))
	equal(t, first, redisrl.LockReply{Allowed: true, Fence: first.Fence, Holds: 1, Lease: hour})
	equal(t, must(rl.TryLock(ctx, "l", "bob", "1", shared)).Fence > first.Fence, true)
	equal(t, must(rl.TryLock(ctx, "l", "eve", "1", redisrl.LockOptions{Permits: 2})).RetryAfter > 0, true)
	equal(t, must(rl.Extend(ctx, "l", "ann", 2*hour)), 2*hour)
	equal(t, []bool{must(rl.Release(ctx, "l", "ann", "1")), must(rl.Release(ctx, "l", "ann", "1"))}, []bool{true, false})

	for owner, result := range map[string][]byte{"none": nil, "empty": {}, "bytes": {0, 255}} {
		equal(t, must(rl.Idem(ctx, owner, owner, hour, redisrl.IdemOptions{})).Status, redisrl.StatusNew)
		equal(t, must(rl.Commit(ctx, owner, owner, result)), true)
		equal(t, must(rl.Idem(ctx, owner, "", hour, redisrl.IdemOptions{Peek: true})).Result, result)
	}

	equal(t, must(rl.TryPage(ctx, "p", "ann", firstPage)).Status, redisrl.StatusOK)
	equal(t, must(rl.CommitRows(ctx, "p", "ann", 7)), true)
	equal(t, must(rl.TryPage(ctx, "p", "", firstPage)).NextOffset, 7)
	later := redisrl.PageRequest{Limit: 10, Offset: 50, Window: hour, MaxLimit: 10, AnyOrder: true, Repeats: 1}
	equal(t, []int64{must(rl.TryPage(ctx, "p", "", later)).Page, must(rl.TryPage(ctx, "p", "", later)).NextOffset}, []int64{6, 7})

	reserved := must(rl.TryReserve(ctx, "r", hour, redisrl.Slots("slot", 1, hour), redisrl.Fixed("f", 9, hour).Cost(5)))
	equal(t, reserved.Rules[0].Fence > first.Fence, true)
	equal(t, must(rl.Settle(ctx, "r", map[string]int64{"slot": 0, "f": 2})), true)
	equal(t, []any{s.field("f", "used"), s.field("slot", "kind")}, []any{int64(2), nil})
}

func TestOperatorCommandsUnderBothProtocols(t *testing.T) {
	for _, protocol := range []int{2, 3} {
		t.Run(fmt.Sprint(protocol), func(t *testing.T) {
			ctx, s, _ := setUp(t)
			rl := clientOn(t, redis.NewClient(&redis.Options{Addr: s.address, Protocol: protocol}), redisrl.Options{Label: "pay"})
			noError(t, rl.Override(ctx, "k", 7, hour))
			equal(t, must(rl.Ban(ctx, "k", hour)), hour)
			equal(t, must(rl.Limit(ctx, redisrl.Fixed("k", 1, hour))).Allowed, false)
			equal[any](t, must(rl.Info(ctx, "k"))["override"].(redisrl.Info)["limit"], int64(7))
			equal(t, must(rl.Top(ctx, 10, false)), []redisrl.Refusals{{Key: "k", Count: 1}})
			equal(t, len(must(rl.Top(ctx, 10, true))), 0)

			must(rl.TryLock(ctx, "l", rl.NewOwner(), "1", redisrl.LockOptions{}))
			var seen []string
			noError(t, rl.Scan(ctx, redisrl.ScanOptions{Kind: "lock", Match: "*"}, func(key string, info redisrl.Info) error {
				seen = append(seen, key, info["holders"].([]redisrl.Info)[0]["owner"].(string)[:4])
				return nil
			}))
			equal(t, seen, []string{"l", "pay:"})
			equal(t, must(rl.Unban(ctx, "k")) && must(rl.EndOverride(ctx, "k")), true)
			equal(t, must(rl.Info(ctx, "k")), nil)
		})
	}
}

func TestAFloodIsRefusedFromMemory(t *testing.T) {
	ctx, s, _ := setUp(t)
	rl, rule := s.client(redisrl.Options{RememberRefusals: true}), redisrl.Fixed("k", 2, hour).Cost(2)
	equal(t, must(rl.Limit(ctx, rule)).Allowed, true)
	start := time.Now()
	for range 5_000 {
		equal(t, must(rl.Limit(ctx, rule)).Allowed, false)
	}
	equal(t, s.calls("rl.fixed") <= 2+int(time.Since(start)/time.Second), true)
	equal(t, s.calls("rl.fixed") >= 2, true)
	equal(t, must(rl.Limit(ctx, redisrl.Fixed("k", 9, hour))).Allowed, true)
	equal(t, must(rl.Limit(ctx, redisrl.Fixed("other", 2, hour).Cost(2))).Allowed, true)
	s.run("DEL", "k")
	eventually(t, "the refusal is forgotten", func() bool { return must(rl.Limit(ctx, rule)).Allowed })
}
