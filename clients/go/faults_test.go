package redisrl_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"redis-rl.invalid/redisrl"
)

func TestALostReplyHasNoSecondEffect(t *testing.T) {
	forEachBlock(t, func(t *testing.T, command string, run block) {
		for _, lost := range []string{command, "RL.EXTEND", finishes[command]} {
			t.Run(lost, func(t *testing.T) {
				ctx, s, _ := setUp(t)
				m, runs := &meddler{command: lost, afterReply: func() bool { return true }}, 0
				noError(t, run(ctx, m.client(s, redisrl.Options{}), shortLease, func(held context.Context) error {
					if runs++; lost == "RL.EXTEND" {
						s.awaitRenewals(2)
					}
					return held.Err()
				}))
				equal(t, fmt.Sprint(runs, m.hasActed.Load()), "1 true")
				s.awaitFinished(command)
				if command == "RL.RESERVE" {
					equal[any](t, s.field("{a}tokens", "used"), int64(10))
				}
			})
		}
	})
}

func TestCancellingACallInFlightLeavesNothing(t *testing.T) {
	forEachBlock(t, func(t *testing.T, command string, run block) {
		for _, step := range []string{"before the call", "on its way", "after the grant"} {
			t.Run(step, func(t *testing.T) {
				ctx, s, _ := setUp(t)
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				m, hasReturned := &meddler{command: command}, make(chan struct{})
				interrupt := func() {
					cancel()
					<-hasReturned
				}
				switch step {
				case "before the call":
					cancel()
				case "on its way":
					m.beforeSend = interrupt
				default:
					m.afterReply = func() bool {
						interrupt()
						return false
					}
				}
				rl := m.client(s, redisrl.Options{WhenDown: redisrl.Allow})
				err := run(ctx, rl, hour, nil)
				close(hasReturned)
				isError(t, err, context.Canceled)
				rl.Close()
				equal(t, s.isFree(), true)
				used, _ := s.field("{a}tokens", "used").(int64)
				equal(t, used, 0)
			})
		}
	})
}

func TestWorkThatEndsAfterACancellationIsStillFinished(t *testing.T) {
	forEachBlock(t, func(t *testing.T, command string, run block) {
		ctx, s, rl := setUp(t)
		ctx, cancel := context.WithCancel(ctx)
		noError(t, run(ctx, rl, shortLease, func(held context.Context) error {
			cancel()
			isError(t, context.Cause(held), context.Canceled)
			s.awaitRenewals(1)
			return nil
		}))
		s.awaitFinished(command)
	})
}

func TestCancellingAsTheLockIsGrantedLeavesNothing(t *testing.T) {
	ctx, s, rl := setUp(t)
	for range 50 {
		s.run("RL.LOCK", "k", "other", "1h")
		ctx, cancel := context.WithCancel(ctx)
		result := inBackground(func() error { return rl.Lock(ctx, "k", redisrl.LockOptions{Lease: hour, Wait: hour}, nothing) })
		s.awaitWaiters("k", 1)
		go cancel()
		s.run("RL.RELEASE", "k", "other")
		if err := receive(t, result); err != nil {
			isError(t, err, context.Canceled)
		}
		s.awaitWaiters("k", 0)
		s.awaitGone("k")
	}
}

func TestAHungServer(t *testing.T) {
	ctx, s, _ := setUp(t)
	// Without a read timeout, only the library can end these calls.
	endless := clientOn(t, redis.NewClient(&redis.Options{Addr: s.address, ReadTimeout: -1}), redisrl.Options{WhenDown: redisrl.Allow})
	hasty := &redis.Options{Addr: s.address, ReadTimeout: 100 * time.Millisecond, MaxRetries: -1, PoolSize: 2, PoolTimeout: 10 * time.Millisecond}
	allowing := clientOn(t, redis.NewClient(hasty), redisrl.Options{WhenDown: redisrl.Allow})
	defer s.resume()
	isError(t, endless.Lock(ctx, "k", redisrl.LockOptions{Lease: shortLease}, func(held context.Context, _ int64) error {
		s.hang()
		brief, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
		defer cancel()
		isError(t, errorOf(endless.Limit(brief, redisrl.Fixed("f", 1, hour))), context.DeadlineExceeded)
		isError(t, endless.Lock(ctx, "other", redisrl.LockOptions{Lease: hour, Wait: time.Millisecond}, nil), redisrl.ErrUnavailable)

		// These are more calls than the pool holds.
		var calls []<-chan bool
		for range 8 {
			calls = append(calls, inBackground(func() bool {
				reply, _ := allowing.Limit(ctx, redisrl.Fixed("f", 1, hour))
				return reply.Unchecked
			}))
		}
		for _, call := range calls {
			equal(t, receive(t, call), true)
		}
		receive(t, held.Done())
		return nil
	}), redisrl.ErrLeaseLost)
	s.resume()
	endless.Close()
	equal[any](t, s.run("EXISTS", "k", "other"), int64(0))
}

func TestOnlyLimitsPassInAnOutage(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(*server){
		"stopped":     func(s *server) { s.kill() },
		"full":        func(s *server) { s.run("CONFIG", "SET", "maxmemory", 1) },
		"no replicas": func(s *server) { s.run("CONFIG", "SET", "min-replicas-to-write", 1) },
		"read only":   func(s *server) { s.run("REPLICAOF", "127.0.0.1", s.port) },
	} {
		t.Run(name, func(t *testing.T) {
			ctx, s, _ := setUp(t)
			client := func(whenDown redisrl.WhenDown) *redisrl.Client {
				rdb := redis.NewClient(&redis.Options{Addr: s.address, MaxRetries: -1, DialerRetries: 1})
				return clientOn(t, rdb, redisrl.Options{WhenDown: whenDown})
			}
			allowing, rule := client(redisrl.Allow), redisrl.Fixed("f", 1, hour)
			harm(s)
			for _, rule := range []redisrl.Rule{rule, rule.Wait(hour)} {
				equal(t, must(allowing.Limit(ctx, rule)), redisrl.LimitReply{Allowed: true, Unchecked: true})
				isError(t, errorOf(client(redisrl.Refuse).Limit(ctx, rule)), redisrl.ErrUnavailable)
			}
			isError(t, allowing.Reserve(ctx, hour, []redisrl.Rule{rule}, func(context.Context, *redisrl.Reservation) error { return errWork }), errWork)
			for _, run := range blocks {
				isError(t, run(ctx, allowing, hour, nil), redisrl.ErrUnavailable)
			}
		})
	}
}

func TestAWrongSetUpNeverLetsCallsPass(t *testing.T) {
	ctx, s, _ := setUp(t)
	rule := redisrl.Fixed("f", 1, hour)
	s.run("ACL", "SETUSER", "app", "on", ">right", "~*", "+@all")
	bare := startBare(t, nil).client(allow)
	for _, rule := range []redisrl.Rule{rule, rule.Wait(hour)} {
		isError(t, errorOf(bare.Limit(ctx, rule)), redisrl.ErrModuleMissing)
		for _, rdb := range []redis.UniversalClient{
			redis.NewClient(&redis.Options{Addr: s.address, Username: "app", Password: "wrong"}),
			redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{s.address}, Username: "app", Password: "wrong"}),
		} {
			err := errorOf(clientOn(t, rdb, allow).Limit(ctx, rule))
			equal(t, strings.Contains(fmt.Sprint(err), "WRONGPASS") && !errors.Is(err, redisrl.ErrUnavailable), true)
		}
	}
	// A waiting call logs in, and picks its database, as the user's client does.
	s.run("ACL", "SETUSER", "default", "off")
	rl := clientOn(t, redis.NewClient(&redis.Options{Addr: s.address, Username: "app", Password: "right", DB: 3}), allow)
	equal(t, []bool{must(rl.Limit(ctx, rule.Wait(time.Second))).Allowed, must(rl.Limit(ctx, rule)).Allowed}, []bool{true, false})
}
