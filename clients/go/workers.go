package redisrl

import (
	"context"
	"time"
)

const workerIdleTime = time.Second

// workers reuses goroutines, since growing a new stack for go-redis costs about as much as the call.
type workers chan func()

// run never makes a job wait. Workers end when they have been idle for a while, or when open ends.
func (w workers) run(open context.Context, job func()) {
	select {
	case w <- job:
	default:
		go w.serve(open, job)
	}
}

func (w workers) serve(open context.Context, job func()) {
	ticks := time.NewTicker(workerIdleTime)
	defer ticks.Stop()
	job()
	for wasUsed := true; ; {
		select {
		case job = <-w:
			job()
			wasUsed = true
		case <-ticks.C:
			if !wasUsed {
				return
			}
			wasUsed = false
		case <-open.Done():
			return
		}
	}
}
