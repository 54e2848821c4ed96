package redisrl_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"redis-rl.invalid/redisrl"
)

var patient = redisrl.LockOptions{Wait: hour}

// queueUp starts waiters for the lock at key, and gives a channel that has their numbers as they get it.
func queueUp(s *server, rl *redisrl.Client, count int64) <-chan int64 {
	order := make(chan int64, count)
	for index := range count {
		go rl.Lock(s.t.Context(), key, patient, func(context.Context, int64) error {
			order <- index
			return nil
		})
		s.awaitWaiters(key, index+1)
	}
	return order
}

func TestAPoolOfOneServesWaitsAndRenewals(t *testing.T) {
	ctx, s, _ := setUp(t)
	rdb := redis.NewClient(&redis.Options{Addr: s.address, PoolSize: 1})
	rl := clientOn(t, rdb, redisrl.Options{Label: "a label\twith spaces"})
	var order <-chan int64
	noError(t, rl.Lock(ctx, key, redisrl.LockOptions{Lease: shortLease}, func(context.Context, int64) error {
		order = queueUp(s, rl, 5)
		s.awaitRenewals(3)
		return nil
	}))
	for index := range int64(5) {
		equal(t, receive(t, order), index)
	}
	s.awaitGone(key)
	eventually(t, "the reader has left", func() bool { return strings.Count(s.rdb.ClientList(ctx).Val(), "name= ") == 1 })
}

func TestWaitersKeepTheirOrderAcrossARestart(t *testing.T) {
	_, s, rl := setUp(t, "appendonly yes", "appendfsync always")
	s.run("RL.LOCK", key, "other", "1h")
	order := queueUp(s, rl, 10)
	s.kill()
	s.start()
	s.awaitWaiters(key, 10)
	s.run("RL.RELEASE", key, "other")
	for index := range int64(10) {
		equal(t, receive(t, order), index)
	}
}

func TestAServerThatLostACallDoesNotProlongItsWait(t *testing.T) {
	ctx, s, rl := setUp(t, "appendonly yes", "appendfsync always")
	s.run("RL.LOCK", key, "other", "1h")
	result := inBackground(func() error { return rl.Lock(ctx, key, redisrl.LockOptions{Wait: 6 * time.Second}, nil) })
	s.awaitWaiters(key, 1)
	s.run("SET", "a second", "", "PX", 1000)
	s.awaitGone("a second")
	s.kill()
	s.start()
	equal(t, statusOf(receive(t, result)), redisrl.StatusBusy)
	equal(t, s.calls("rl.cancel"), 1)
}

func TestAToldCallThatIsQueuedAgainSleepsUntilItsDeadline(t *testing.T) {
	ctx, s, _ := setUp(t)
	rdb := redis.NewClient(&redis.Options{Addr: s.address})
	var sends atomic.Int64
	mayCollect := make(chan struct{})
	rdb.AddHook(hook(func(cmd redis.Cmder, send func() error) error {
		if cmd.Name() == "rl.lock" && sends.Add(1) == 2 {
			<-mayCollect
		}
		return send()
	}))
	rl := clientOn(t, rdb, redisrl.Options{})
	s.run("RL.LOCK", key, "other", "1h")
	result := inBackground(func() error { return rl.Lock(ctx, key, redisrl.LockOptions{Wait: 5 * time.Second}, nil) })
	s.awaitWaiters(key, 1)
	s.run("SET", "a second", "", "PX", 1000)
	s.awaitGone("a second")
	s.run("RL.RELEASE", key, "other")
	eventually(t, "the call is told", func() bool { return sends.Load() == 2 })

	// The server forgets the grant, so the call that would collect it starts a whole new wait.
	s.kill()
	s.start()
	s.run("RL.LOCK", key, "other", "1h")
	close(mayCollect)
	equal(t, statusOf(receive(t, result)), redisrl.StatusBusy)
	equal(t, s.calls("rl.cancel"), 1)
	equal(t, sends.Load() < 10, true)
}

func TestAGrantThatAFullServerCannotHandOverIsTaken(t *testing.T) {
	ctx, s, _ := setUp(t)
	rdb := redis.NewClient(&redis.Options{Addr: s.address})
	sends := 0
	rdb.AddHook(hook(func(cmd redis.Cmder, send func() error) error {
		if cmd.Name() == "rl.fixed" {
			if sends++; sends == 2 {
				s.run("CONFIG", "SET", "maxmemory", 1)
			}
		}
		return send()
	}))
	rl := clientOn(t, rdb, allow)
	s.run("RL.FIXED", key, 1, "1m")
	result := inBackground(func() redisrl.LimitReply { return must(rl.Limit(ctx, redisrl.Fixed(key, 1, time.Minute).Wait(hour))) })
	s.awaitWaiters(key, 1)
	s.run("DEL", key)
	reply := receive(t, result)
	equal(t, []any{reply.Allowed, reply.Unchecked, s.field(key, "used")}, []any{true, false, int64(1)})
}

func TestCloseEndsWaitsAndLeavesNoWaiter(t *testing.T) {
	ctx, s, rl := setUp(t)
	s.run("RL.LOCK", key, "other", "1h")
	result := inBackground(func() error { return rl.Lock(ctx, key, patient, nil) })
	s.awaitWaiters(key, 1)
	rl.Close()
	isError(t, receive(t, result), redis.ErrClosed)
	equal(t, s.info("rl_waiters"), "0")
}
