// Makes decisions through the Go library or a rival, and prints the seconds that they took.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"redis-rl.invalid/redisrl"
)

const (
	inFlight = 16
	keys     = 500
	// No key of the job "fixed" reaches this in an hour's window.
	roomyLimit = 1_000_000
	lease      = 30 * time.Second
)

// decide says whether a call on the key was allowed.
type decide func(ctx context.Context, key string) (bool, error)

type contender struct {
	job, name string
	make      func(*redis.Client) decide
}

var contenders = []contender{
	{"fixed", "redis-rl", ourLimit(roomyLimit, false)},
	{"fixed", "redis_rate", theirLimit(roomyLimit)},
	{"lock", "redis-rl", ourLock},
	{"lock", "redsync", theirLock},
	{"flood", "redis-rl", ourLimit(1, true)},
	{"flood", "redis_rate", theirLimit(1)},
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func ourLimit(limit int64, remembers bool) func(*redis.Client) decide {
	return func(rdb *redis.Client) decide {
		rl := must(redisrl.New(rdb, redisrl.Options{WhenDown: redisrl.Refuse, RememberRefusals: remembers}))
		return func(ctx context.Context, key string) (bool, error) {
			reply, err := rl.Limit(ctx, redisrl.Fixed(key, limit, time.Hour))
			return reply.Allowed, err
		}
	}
}

func theirLimit(limit int) func(*redis.Client) decide {
	return func(rdb *redis.Client) decide {
		limiter := redis_rate.NewLimiter(rdb)
		return func(ctx context.Context, key string) (bool, error) {
			result, err := limiter.Allow(ctx, key, redis_rate.PerHour(limit))
			return err == nil && result.Allowed > 0, err
		}
	}
}

func ourLock(rdb *redis.Client) decide {
	rl := must(redisrl.New(rdb, redisrl.Options{WhenDown: redisrl.Refuse}))
	return func(ctx context.Context, key string) (bool, error) {
		return true, rl.Lock(ctx, key, redisrl.LockOptions{Lease: lease}, func(context.Context, int64) error { return nil })
	}
}

func theirLock(rdb *redis.Client) decide {
	locks := redsync.New(goredis.NewPool(rdb))
	return func(ctx context.Context, key string) (bool, error) {
		mutex := locks.NewMutex(key, redsync.WithExpiry(lease))
		if err := mutex.TryLockContext(ctx); err != nil {
			return false, err
		}
		return mutex.UnlockContext(ctx)
	}
}

// run gives each worker keys of its own, so that no lock is contended.
func run(ctx context.Context, job string, decide decide, count int64) {
	var workers sync.WaitGroup
	var started atomic.Int64
	for worker := range inFlight {
		workers.Go(func() {
			for index := worker; started.Add(1) <= count; index += inFlight {
				if index >= keys {
					index = worker
				}
				key := "flood"
				if job != "flood" {
					key = job + ":" + strconv.Itoa(index)
				}
				if must(decide(ctx, key)) == (job == "flood") {
					log.Fatalf("%s got the wrong decision", key)
				}
			}
		})
	}
	workers.Wait()
}

func main() {
	if slices.Equal(os.Args[1:], []string{"list"}) {
		for _, c := range contenders {
			fmt.Printf("%s\t%s\n", c.job, c.name)
		}
		return
	}
	index := slices.IndexFunc(contenders, func(c contender) bool {
		return len(os.Args) == 4 && c.job == os.Args[1] && c.name == os.Args[2]
	})
	if index < 0 {
		log.Fatal("usage: run.sh list, or run.sh JOB NAME COUNT with a line of that list")
	}
	options := must(redis.ParseURL(os.Getenv("REDIS_URL")))
	options.PoolSize = 2 * inFlight
	chosen, count := contenders[index], must(strconv.ParseInt(os.Args[3], 10, 64))
	decide := chosen.make(redis.NewClient(options))

	// A request's context can be cancelled, and honouring that has a cost.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	// This loads the scripts, and exhausts the key of a flood.
	must(decide(ctx, "flood"))
	start := time.Now()
	run(ctx, chosen.job, decide, count)
	fmt.Println(time.Since(start).Seconds())
}
