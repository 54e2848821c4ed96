package redisrl_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"redis-rl.invalid/redisrl"
)

var (
	allow = redisrl.Options{WhenDown: redisrl.Allow}
	ample = redisrl.Fixed(key, 1<<40, hour)
)

func isMistake(t *testing.T, err error, code string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), code) || errors.Is(err, redisrl.ErrUnavailable) {
		t.Fatalf("got the error %v, want %s and no outage", err, code)
	}
}

func TestOneCallProbesAnUnreachableNode(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct{ start, end func(*server) }{
		"hung":    {(*server).hang, (*server).resume},
		"stopped": {func(s *server) { s.kill() }, (*server).start},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, s, _ := setUp(t)
			var sends atomic.Int64
			var holdsProbe atomic.Bool
			probeStarted, probeMayGo := make(chan struct{}), make(chan struct{})
			rdb := redis.NewClient(&redis.Options{Addr: s.address, ReadTimeout: time.Second, MaxRetries: -1, DialerRetries: 1})
			rdb.AddHook(hook(func(cmd redis.Cmder, send func() error) error {
				if sends.Add(1); holdsProbe.CompareAndSwap(true, false) {
					close(probeStarted)
					<-probeMayGo
				}
				return send()
			}))
			rl := clientOn(t, rdb, allow)
			fault.start(s)
			equal(t, must(rl.Limit(ctx, ample)).Unchecked, true)

			holdsProbe.Store(true)
			prober := inBackground(func() bool { return must(rl.Limit(ctx, ample)).Unchecked })
			receive(t, probeStarted)
			before := sends.Load()
			for _, rule := range []redisrl.Rule{ample, ample.Wait(hour)} {
				equal(t, must(rl.Limit(ctx, rule)).Unchecked, true)
			}
			isError(t, rl.Lock(ctx, "k", redisrl.LockOptions{}, nil), redisrl.ErrUnavailable)
			equal(t, sends.Load(), before)

			// Upkeep is sent all the same, and its reply ends the outage.
			fault.end(s)
			equal(t, must(rl.Release(ctx, "k", "nobody", "")), false)
			equal(t, must(rl.Limit(ctx, ample)).Unchecked, false)
			close(probeMayGo)
			// A call waits only briefly for the probe of a node that hangs.
			if wasUnchecked := receive(t, prober); name == "stopped" {
				equal(t, wasUnchecked, false)
			}
		})
	}
}

func TestAWaiterThatProbesLetsNobodyPass(t *testing.T) {
	ctx, s, _ := setUp(t)
	rl := clientOn(t, redis.NewClient(&redis.Options{Addr: s.address, DialerRetries: 1}), allow)
	s.kill()
	equal(t, must(rl.Limit(ctx, ample)).Unchecked, true)
	s.start()
	s.run("RL.LOCK", "k", "other", "1h")
	inBackground(func() error { return rl.Lock(ctx, "k", redisrl.LockOptions{Wait: hour}, nothing) })
	s.awaitWaiters("k", 1)
	equal(t, must(rl.Limit(ctx, ample)).Unchecked, false)
}

func TestAnOldOutageLetsNoBurstPass(t *testing.T) {
	ctx, s, _ := setUp(t)
	rl := clientOn(t, redis.NewClient(&redis.Options{Addr: s.address, DialerRetries: 1}), allow)
	s.kill()
	equal(t, must(rl.Limit(ctx, ample)).Unchecked, true)
	s.start()
	s.run("SET", "memory", "", "PX", 5100)
	s.awaitGone("memory")
	var burst sync.WaitGroup
	for range 50 {
		burst.Go(func() { rl.Limit(ctx, ample) })
	}
	burst.Wait()
	equal[any](t, s.field(key, "used"), int64(50))
}

func TestAnOutageConcernsOneNode(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	nodes, rdb := startCluster(t)
	rl, elsewhere := clientOn(t, rdb, allow), redisrl.Fixed("{b}k", 1, hour)
	equal(t, must(rl.Limit(ctx, elsewhere)).Allowed, true)
	nodes[1].kill()
	equal(t, must(rl.Limit(ctx, ample)).Unchecked, true)
	prober := inBackground(func() bool { return must(rl.Limit(ctx, ample)).Unchecked })
	for len(prober) == 0 {
		equal(t, must(rl.Limit(ctx, elsewhere)).Allowed, false)
	}
	equal(t, <-prober, true)
}

func TestAClusterThatWasNeverReachedIsRemembered(t *testing.T) {
	ctx, s, _ := setUp(t)
	s.kill()
	rl := clientOn(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{s.address}}), redisrl.Options{})
	isError(t, errorOf(rl.Limit(ctx, ample)), redisrl.ErrUnavailable)
	err := errorOf(rl.Limit(ctx, ample))
	isError(t, err, redisrl.ErrUnavailable)
	equal(t, strings.Contains(err.Error(), "not sent"), true)

	// Any reply ends that, here the one of a server that is no cluster.
	s.start()
	isMistake(t, errorOf(rl.Limit(ctx, ample)), "cluster support disabled")
}

func TestASlowCallIsNoOutage(t *testing.T) {
	ctx, s, _ := setUp(t)
	hasty := &redis.Options{Addr: s.address, ReadTimeout: 200 * time.Millisecond, MaxRetries: -1, PoolSize: 8, PoolTimeout: 50 * time.Millisecond}
	rl := clientOn(t, redis.NewClient(hasty), allow)
	// The server goes on answering all that is no write.
	s.run("CLIENT", "PAUSE", patience.Milliseconds(), "WRITE")
	calls := []<-chan error{inBackground(func() error { return errorOf(rl.Limit(ctx, ample.Wait(time.Millisecond))) })}
	for range 30 {
		calls = append(calls, inBackground(func() error { return errorOf(rl.Limit(ctx, ample)) }))
	}
	for _, call := range calls {
		isError(t, receive(t, call), redisrl.ErrUnavailable)
	}
}

func TestAProcessThatMissedItsReplyPassesNothing(t *testing.T) {
	ctx, s, _ := setUp(t)
	// This is what a stalled process finds: its deadline has passed, and the reply is unread.
	m := &meddler{command: "RL.RESERVE", isLate: true}
	rl := clientOn(t, redis.NewClient(&redis.Options{Addr: s.address, Dialer: m.dial, MaxRetries: -1}), allow)
	isError(t, rl.Reserve(ctx, hour, []redisrl.Rule{ample}, nil), redisrl.ErrUnavailable)
	eventually(t, "the charge is given back", func() bool { return s.calls("rl.reserve") == 1 && s.calls("rl.settle") > 0 })
	used, _ := s.field(key, "used").(int64)
	equal(t, used, 0)
}

func TestASentinelWithoutAPrimaryIsAnOutage(t *testing.T) {
	t.Parallel()
	ctx, sentinel := t.Context(), startBare(t, []string{"--sentinel"})
	client := func(options redisrl.Options) *redisrl.Client {
		addresses := []string{fmt.Sprint("127.0.0.1:", freePort()), sentinel.address}
		return clientOn(t, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: addresses, DialerRetries: 1, MaxRetries: -1}), options)
	}
	equal(t, must(client(allow).Limit(ctx, ample)).Unchecked, true)
	isError(t, errorOf(client(redisrl.Options{}).Limit(ctx, ample)), redisrl.ErrUnavailable)
	isError(t, client(allow).Override(ctx, key, 1, hour), redisrl.ErrUnavailable)
	isError(t, errorOf(client(allow).Info(ctx, key)), redisrl.ErrUnavailable)
	isError(t, errorOf(client(allow).Top(ctx, 1, false)), redisrl.ErrUnavailable)
	isError(t, errorOf(client(allow).Commit(ctx, key, "ann", nil)), redisrl.ErrUnavailable)

	// The Sentinel that is down must not hide what the other says.
	sentinel.run("ACL", "SETUSER", "default", ">secret")
	isMistake(t, errorOf(client(allow).Limit(ctx, ample)), "NOAUTH")
}

func TestAChangedPasswordLetsNothingPass(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	nodes, cluster := startCluster(t)
	primary, _, _, underSentinel := startSentinel(t, allow)
	clients := []*redisrl.Client{clientOn(t, cluster, allow), underSentinel}
	for _, rl := range clients {
		equal(t, must(rl.Limit(ctx, ample)).Unchecked, false)
	}
	for _, s := range append(nodes, primary) {
		s.run("ACL", "SETUSER", "default", ">changed")
		s.run("CLIENT", "KILL", "TYPE", "normal")
	}
	// go-redis asks the seeds in a random order, and reports the first error.
	seeds := []string{fmt.Sprint("127.0.0.1:", freePort()), nodes[0].address}
	clients = append(clients, clientOn(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: seeds, DialerRetries: 1}), allow))
	for _, rl := range clients {
		for range 5 {
			isMistake(t, errorOf(rl.Limit(ctx, ample)), "NOAUTH")
			isMistake(t, errorOf(rl.Limit(ctx, ample.Wait(hour))), "NOAUTH")
		}
	}
}

func TestATracerThatWrapsErrorsChangesNothing(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	primary, _ := startPair(t)
	rdb := redis.NewClient(&redis.Options{Addr: primary.address})
	rdb.AddHook(hook(func(cmd redis.Cmder, send func() error) error {
		if err := send(); err != nil {
			return fmt.Errorf("traced %s: %w", cmd.Name(), err)
		}
		return nil
	}))
	rl := clientOn(t, rdb, redisrl.Options{WhenDown: redisrl.Allow, Replicas: 1, ReplicaTimeout: patience})
	equal(t, must(rl.Info(ctx, key)), nil)
	equal(t, must(rl.Once(ctx, key, hour, redisrl.IdemOptions{}, charge)).Recorded, true)
	isMistake(t, errorOf(rl.Limit(ctx, ample)), "WRONGTYPE")
	noError(t, rl.Lock(ctx, "k", redisrl.LockOptions{}, nothing))
}
