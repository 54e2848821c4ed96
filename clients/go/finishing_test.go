package redisrl_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"redis-rl.invalid/redisrl"
)

func TestWorkThatFailsAfterAnInterruptionKeepsItsClaim(t *testing.T) {
	t.Parallel()
	for _, interruption := range []string{"a lost lease", "a lost lease and a panic", "a cancellation"} {
		t.Run(interruption, func(t *testing.T) {
			ctx, s, rl := setUp(t)
			options := redisrl.IdemOptions{Lease: shortLease}
			working, cancel := context.WithCancel(ctx)
			defer cancel()
			func() {
				defer func() { equal(t, recover() != nil, interruption == "a lost lease and a panic") }()
				isError(t, errorOf(rl.Once(working, key, hour, options, func(held context.Context, _ redisrl.IdemReply) ([]byte, error) {
					if interruption == "a cancellation" {
						cancel()
						return nil, errWork
					}
					s.run("ACL", "SETUSER", "default", "-rl.extend")
					if receive(t, held.Done()); interruption == "a lost lease and a panic" {
						panic(errWork)
					}
					return nil, errWork
				})), errWork)
			}()
			eventually(t, "the claim has lapsed", func() bool { return s.field(key, "status") != "busy" })
			equal(t, statusOf(errorOf(rl.Once(ctx, key, hour, options, charge))), redisrl.StatusUnknown)
		})
	}
}

// plainCalls are listed by their command. Each takes the key, as the owner "ann".
var plainCalls = map[string]func(context.Context, *redisrl.Client) error{
	"RL.LOCK": func(ctx context.Context, rl *redisrl.Client) error {
		return errorOf(rl.TryLock(ctx, key, "ann", "1", redisrl.LockOptions{Lease: hour}))
	},
	"RL.IDEM": func(ctx context.Context, rl *redisrl.Client) error {
		return errorOf(rl.Idem(ctx, key, "ann", hour, redisrl.IdemOptions{Lease: hour}))
	},
	"RL.PAGE": func(ctx context.Context, rl *redisrl.Client) error {
		return errorOf(rl.TryPage(ctx, key, "ann", firstPage))
	},
	"RL.RESERVE": func(ctx context.Context, rl *redisrl.Client) error {
		return errorOf(rl.TryReserve(ctx, "ann", hour, redisrl.Slots(key, 1, hour), redisrl.Fixed("tokens", 9, hour)))
	},
}

// cancelAfterTheGrant leaves the call's reply on its way until the channel is closed.
func cancelAfterTheGrant(t *testing.T, s *server, command string) (*redisrl.Client, chan struct{}) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	mayArrive := make(chan struct{})
	m := &meddler{command: command, afterReply: func() bool {
		cancel()
		<-mayArrive
		return false
	}}
	rl := m.client(s, redisrl.Options{})
	isError(t, plainCalls[command](ctx, rl), context.Canceled)
	return rl, mayArrive
}

func TestACancelledPlainCallIsGivenBack(t *testing.T) {
	forEachBlock(t, func(t *testing.T, command string, _ block) {
		_, s, _ := setUp(t)
		rl, mayArrive := cancelAfterTheGrant(t, s, command)
		equal(t, s.isFree(), false)
		close(mayArrive)
		rl.Close()
		used, _ := s.field("tokens", "used").(int64)
		equal(t, []any{s.isFree(), used}, []any{true, int64(0)})
	})
}

func TestGivingBackSparesTheSameCallSentAgain(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"RL.LOCK", "RL.IDEM", "RL.PAGE"} {
		t.Run(command, func(t *testing.T) {
			ctx, s, _ := setUp(t)
			rl, mayArrive := cancelAfterTheGrant(t, s, command)
			again := inBackground(func() error { return plainCalls[command](ctx, rl) })
			close(mayArrive)
			noError(t, receive(t, again))
			rl.Close()
			equal(t, s.isFree(), false)
		})
	}
}

func TestABrokenWaitForReplicasGivesTheGrantBack(t *testing.T) {
	forEachBlock(t, func(t *testing.T, _ string, run block) {
		ctx, s, _ := setUp(t)
		rl := clientOn(t, redis.NewClient(&redis.Options{Addr: s.address, MaxRetries: -1}), redisrl.Options{Replicas: 1, ReplicaTimeout: patience})
		result := inBackground(func() error { return run(ctx, rl, hour, nil) })
		eventually(t, "the grant waits for its replica", func() bool { return s.info("blocked_clients") == "1" })
		s.run("CLIENT", "KILL", "TYPE", "normal")
		isError(t, receive(t, result), redisrl.ErrUnavailable)
		eventually(t, "the grant is given back", s.isFree)
	})
}

func reportLess(then func()) func(context.Context, *redisrl.Reservation) error {
	return func(_ context.Context, r *redisrl.Reservation) error {
		then()
		return r.Report("tokens", 750)
	}
}

var manyTokens = []redisrl.Rule{redisrl.Slide("tokens", 90_000, hour).Cost(30_000)}

func TestASettlementIsTriedUntilItsReceiptEnds(t *testing.T) {
	ctx, s, _ := setUp(t, "appendonly yes", "appendfsync always")
	var log logbook
	rl := clientOn(t, redis.NewClient(&redis.Options{Addr: s.address, DialerRetries: 1}), redisrl.Options{Logger: log.logger()})
	noError(t, rl.Reserve(ctx, hour, manyTokens, func(ctx context.Context, r *redisrl.Reservation) error {
		noError(t, rl.Reserve(ctx, shortLease, manyTokens, reportLess(s.kill)))
		return r.Report("tokens", 750)
	}))
	start := time.Now()
	eventually(t, "the short receipt is given up", func() bool { return log.has("gave up") })
	equal(t, time.Since(start) < patience/2, true)
	s.start()
	eventually(t, "the long receipt is settled", func() bool { return s.field("tokens", "used") == int64(30_750) })
}

// closeDuringAnOutage starts the server again only when Close has begun, and has seen a try fail.
