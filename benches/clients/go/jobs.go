package main

import (
	"context"
	"fmt"
	"log"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"redis-rl.invalid/redisrl"
)

const (
	inFlight   = 16
	lockRivals = 32
	keys       = 500
)

// job does count operations, and gives the line to print.
type job func(ctx context.Context, rdb *redis.Client, count int64) string

func secondsOf(workers int, work func(worker int)) float64 {
	var running sync.WaitGroup
	start := time.Now()
	for worker := range workers {
		running.Go(func() { work(worker) })
	}
	running.Wait()
	return time.Since(start).Seconds()
}

// decisions gives each worker keys of its own, so that no lock is contended.
func decisions(name string, makeDecide maker[decide]) job {
	return func(ctx context.Context, rdb *redis.Client, count int64) string {
		decide := makeDecide(ctx, rdb)
		// This loads the scripts, and exhausts the key of a flood.
		decide("flood")
		var started atomic.Int64
		return fmt.Sprint(secondsOf(inFlight, func(worker int) {
			for index := worker; started.Add(1) <= count; index += inFlight {
				if index >= keys {
					index = worker
				}
				key := "flood"
				if name != "flood" {
					key = name + ":" + strconv.Itoa(index)
				}
				if decide(key) == (name == "flood") {
					log.Fatalf("%s got the wrong decision", key)
				}
			}
		}))
	}
}

// handovers gives the figures that contenders.py describes. The time ends with the last
// turn that counts, since a rival's other workers may then still sleep.
func handovers(makeLock maker[withLock]) job {
	return func(ctx context.Context, rdb *redis.Client, count int64) string {
		lock, turns := makeLock(ctx, rdb), make([]int, lockRivals)
		var taken atomic.Int64
		var elapsed time.Duration
		handed, holder := 0, -1
		start := time.Now()
		secondsOf(lockRivals, func(worker int) {
			for taken.Load() < count {
				lock("contended", true, func() {
					if taken.Add(1) <= count {
						turns[worker]++
						if holder != worker {
							handed++
						}
						holder = worker
						elapsed = time.Since(start)
					}
				})
			}
		})
		return fmt.Sprint(elapsed.Seconds(), float64(slices.Min(turns))/float64(slices.Max(turns)), handed)
	}
}

func backlog(ctx context.Context, rdb *redis.Client, count int64) string {
	rl, rule := ourClient(ctx, rdb, false), redisrl.Fixed("backlog", count, time.Hour).Wait(2*time.Hour)
	return fmt.Sprint(secondsOf(int(count), func(int) {
		if !must(rl.Limit(ctx, rule)).Allowed {
			log.Fatal("a wait was refused")
		}
	}))
}
