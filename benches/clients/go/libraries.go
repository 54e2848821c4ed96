package main

import (
	"context"
	"math"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"redis-rl.invalid/redisrl"
)

const (
	// No key of the job "fixed" reaches this in an hour's window.
	roomyLimit  = 1_000_000
	lease       = 30 * time.Second
	longestWait = 10 * time.Minute
)

// decide says whether a call on the key was allowed.
type decide func(key string) bool

// withLock runs work under the lock at key.
type withLock func(key string, waits bool, work func())

// maker sets a library up on rdb, until ctx ends.
type maker[T any] func(ctx context.Context, rdb *redis.Client) T

func ourClient(ctx context.Context, rdb *redis.Client, remembers bool) *redisrl.Client {
	rl := must(redisrl.New(rdb, redisrl.Options{WhenDown: redisrl.Refuse, RememberRefusals: remembers}))
	context.AfterFunc(ctx, func() { check(rl.Close()) })
	return rl
}

func ourLimit(limit int64, remembers bool) maker[decide] {
	return func(ctx context.Context, rdb *redis.Client) decide {
		rl := ourClient(ctx, rdb, remembers)
		return func(key string) bool { return must(rl.Limit(ctx, redisrl.Fixed(key, limit, time.Hour))).Allowed }
	}
}

func theirLimit(limit int) maker[decide] {
	return func(ctx context.Context, rdb *redis.Client) decide {
		limiter := redis_rate.NewLimiter(rdb)
		return func(key string) bool { return must(limiter.Allow(ctx, key, redis_rate.PerHour(limit))).Allowed > 0 }
	}
}

func ourLock(ctx context.Context, rdb *redis.Client) withLock {
	rl := ourClient(ctx, rdb, false)
	return func(key string, waits bool, work func()) {
		options := redisrl.LockOptions{Lease: lease}
		if waits {
			options.Wait = longestWait
		}
		check(rl.Lock(ctx, key, options, func(context.Context, int64) error {
			work()
			return nil
		}))
	}
}

func theirLock(ctx context.Context, rdb *redis.Client) withLock {
	locks := redsync.New(goredis.NewPool(rdb))
	return func(key string, waits bool, work func()) {
		tries := 1
		if waits {
			tries = math.MaxInt
		}
		mutex := locks.NewMutex(key, redsync.WithExpiry(lease), redsync.WithTries(tries))
		check(mutex.LockContext(ctx))
		work()
		must(mutex.UnlockContext(ctx))
	}
}

func uncontended(makeLock maker[withLock]) maker[decide] {
	return func(ctx context.Context, rdb *redis.Client) decide {
		lock := makeLock(ctx, rdb)
		return func(key string) bool {
			lock(key, false, func() {})
			return true
		}
	}
}
