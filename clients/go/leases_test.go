package redisrl_test

import (
	"context"
	"fmt"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"redis-rl.invalid/redisrl"
)

func (s *server) awaitRenewals(count int) {
	s.t.Helper()
	renewals := func() int { return s.calls("rl.extend") }
	before := renewals()
	eventually(s.t, "the lease has been renewed", func() bool { return renewals() >= before+count })
}

func TestAnErrorOrAPanicReleasesAllButAClaim(t *testing.T) {
	forEachBlock(t, func(t *testing.T, command string, run block) {
		ctx, s, rl := setUp(t)
		equal(t, run(ctx, rl, hour, func(context.Context) error { return errWork }), errWork)
		equal(t, s.isFree(), command != "RL.IDEM")
		s.run("DEL", key)
		defer func() {
			equal[any](t, recover(), errWork)
			equal(t, s.isFree(), command != "RL.IDEM")
		}()
		run(ctx, rl, hour, func(context.Context) error { panic(errWork) })
	})
}

func TestALostLeaseEndsTheContext(t *testing.T) {
	forEachBlock(t, func(t *testing.T, _ string, run block) {
		ctx, s, rl := setUp(t)
		isError(t, run(ctx, rl, shortLease, func(held context.Context) error {
			s.run("DEL", key)
			receive(t, held.Done())
			isError(t, context.Cause(held), redisrl.ErrLeaseLost)
			return held.Err()
		}), redisrl.ErrLeaseLost)
	})
}

func TestALossThatOnlyTheEndFindsIsReported(t *testing.T) {
	forEachBlock(t, func(t *testing.T, command string, run block) {
		ctx, s, _ := setUp(t)
		var log logbook
		err := run(ctx, s.client(redisrl.Options{Logger: log.logger()}), hour, func(context.Context) error {
			return s.rdb.Del(ctx, key).Err()
		})
		if command == "RL.IDEM" {
			noError(t, err)
			equal(t, log.has("done but not recorded"), true)
		} else {
			isError(t, err, redisrl.ErrLeaseLost)
		}
	})
}

func TestOnceReplaysAndRefuses(t *testing.T) {
	ctx, s, rl := setUp(t)
	options := redisrl.IdemOptions{Fingerprint: "9.99"}
	equal(t, must(rl.Once(ctx, "k", hour, options, charge)), redisrl.Outcome{Result: []byte("charged"), Recorded: true})
	equal(t, must(rl.Once(ctx, "k", hour, options, nil)), redisrl.Outcome{Result: []byte("charged"), Replayed: true, Recorded: true})
	equal(t, statusOf(errorOf(rl.Once(ctx, "k", hour, redisrl.IdemOptions{}, nil))), redisrl.StatusMismatch)

	s.run("CONFIG", "SET", "rl.max-result-bytes", 1024)
	large := func(context.Context, redisrl.IdemReply) ([]byte, error) { return make([]byte, 2048), nil }
	equal(t, len(must(rl.Once(ctx, "large", hour, options, large)).Result), 2048)
	equal(t, must(rl.Once(ctx, "large", hour, options, nil)), redisrl.Outcome{Replayed: true, Recorded: true})
}

func TestAShortPageAndTheEndOfAWindow(t *testing.T) {
	ctx, s, rl := setUp(t)
	noError(t, rl.Page(ctx, "short", firstPage, func(context.Context, redisrl.PageReply) (int64, error) { return 3, nil }))
	equal[any](t, s.field("short", "next_offset"), int64(3))
	page := redisrl.PageRequest{Limit: 1, MaxLimit: 1, Window: shortLease / 2, Lease: shortLease}
	noError(t, rl.Page(ctx, "brief", page, func(held context.Context, _ redisrl.PageReply) (int64, error) {
		s.awaitRenewals(2)
		return 1, held.Err()
	}))
}

func TestAReservationIsSettledAlsoAfterAnError(t *testing.T) {
	ctx, s, rl := setUp(t)
	rules := []redisrl.Rule{redisrl.Slots("slot", 1, hour), redisrl.Slide("tokens", 100, hour).Cost(80)}
	isError(t, rl.Reserve(ctx, hour, rules, func(_ context.Context, reservation *redisrl.Reservation) error {
		equal(t, reservation.Report("slot", 1) != nil && reservation.Report("tokens", -1) != nil, true)
		noError(t, reservation.Report("tokens", 30))
		return errWork
	}), errWork)
	equal(t, []any{s.field("tokens", "used"), s.field("slot", "kind")}, []any{int64(30), nil})
	refusal := rl.Reserve(ctx, hour, rules, nil).(*redisrl.RefusedError)
	equal(t, fmt.Sprint(refusal.Key, " ", refusal.Status), "tokens limited")
}

func TestRenewalsDoNotQueueBehindNewCalls(t *testing.T) {
	ctx, s, _ := setUp(t)
	// With a replica that never comes, each claim keeps its connection.
	rdb := redis.NewClient(&redis.Options{Addr: s.address, PoolSize: 4, PipelinePoolSize: -1, PoolTimeout: patience})
	rl := clientOn(t, rdb, redisrl.Options{Replicas: 1, ReplicaTimeout: patience, WhenDown: redisrl.Allow})
	s.run("RL.LOCK", "held", "ann", "1h")
	var calls sync.WaitGroup
	flood, cancel := context.WithCancel(ctx)
	for index := range 20 {
		calls.Go(func() { rl.Idem(flood, fmt.Sprint(index), "o", hour, redisrl.IdemOptions{}) })
	}
	eventually(t, "new calls have taken their share", func() bool { return s.info("blocked_clients") == "2" })
	equal(t, must(rl.Extend(ctx, "held", "ann", 2*hour)), 2*hour)
	equal(t, s.info("blocked_clients"), "2")
	cancel()
	calls.Wait()
	for _, blocked := range regexp.MustCompile(`(?m)^id=(\d+) .* flags=b `).FindAllStringSubmatch(s.rdb.ClientList(ctx).Val(), -1) {
		s.run("CLIENT", "UNBLOCK", blocked[1])
	}
}

func TestTooFewReplicasGiveTheGrantBack(t *testing.T) {
	forEachBlock(t, func(t *testing.T, command string, run block) {
		t.Parallel()
		primary, replica := startPair(t)
		err := run(t.Context(), primary.client(redisrl.Options{Replicas: 2, ReplicaTimeout: 10 * time.Millisecond}), hour, nil)
		isError(t, err, redisrl.ErrNotReplicated)
		isError(t, err, redisrl.ErrUnavailable)
		equal(t, primary.isFree(), true)

		rl := primary.client(redisrl.Options{Replicas: 1, ReplicaTimeout: patience})
		noError(t, run(t.Context(), rl, hour, func(context.Context) error {
			equal(t, replica.isFree(), false)
			return nil
		}))
		replica.awaitFinished(command)
	})
}

func TestACommitStandsWithoutItsReplicas(t *testing.T) {
	ctx, s, _ := setUp(t)
	var log logbook
	rl := s.client(redisrl.Options{Replicas: 1, ReplicaTimeout: time.Millisecond, Logger: log.logger()})
	s.run("RL.IDEM", "k", "1h", "OWNER", "ann")
	equal(t, must(rl.Commit(ctx, "k", "ann", nil)), true)
	equal(t, log.has("could lose this commit"), true)
}
