// Package recipes has code to copy into your program. It is a module of its own, so that the library
// does not depend on gRPC.
package recipes

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"redis-rl.invalid/redisrl"
)

// Lead stands for election at key until ctx ends, and calls lead for each term that it wins.
//
// The term's context ends when the lease is lost, and lead must then return. A leader that was frozen
// can overlap with the next, so pass the fence to whatever it writes to.
func Lead(ctx context.Context, rl *redisrl.Client, key string, lead func(term context.Context, fence int64) error) error {
	// The lease is how long a dead leader keeps its office.
	options := redisrl.LockOptions{Lease: 10 * time.Second, Wait: time.Hour}
	for ctx.Err() == nil {
		err := rl.Lock(ctx, key, options, lead)
		if err == nil || errors.Is(err, redisrl.ErrRefused) || ctx.Err() != nil {
			continue
		}
		slog.Warn("not leading", "key", key, "error", err)
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
