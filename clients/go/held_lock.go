package redisrl

import (
	"context"
	"sync"
)

// HeldLock is a lock that [Client.Acquire] has taken. It is safe for concurrent use.
type HeldLock struct {
	// Fence is higher for each new holder of the key. Pass it to whatever the lock guards.
	Fence int64

	ctx     context.Context
	release func() error
}

// Acquire takes a lock, and renews it until you call [HeldLock.Release]. So a lock that you forget stays
// held while the process lives; prefer [Client.Lock] where the work is one function.
//
// The end of ctx stops the wait, but does not affect a lock that was taken. A lock that others hold
// gives a [RefusedError].
func (c *Client) Acquire(ctx context.Context, key string, options LockOptions) (*HeldLock, error) {
	l, id, err := c.askForLock(ctx, key, options)
	if err != nil {
		return nil, err
	}
	held, end := context.WithCancelCause(context.WithoutCancel(withLock(ctx, l)))
	l.onLost = end
	release := sync.OnceValue(func() error {
		// Work that follows the context must stop before the next holder starts.
		end(nil)
		return l.release(held, id)
	})
	if err := l.start(ctx, l.askedAt); err != nil {
		_ = release()
		return nil, err
	}
	return &HeldLock{Fence: l.fence, ctx: held, release: release}, nil
}

// Context ends when the lock is released, or with the cause [ErrLeaseLost] when it is lost.
func (h *HeldLock) Context() context.Context { return h.ctx }

// Release gives the lock back, in the background if Redis is down. Its only error matches
// [ErrLeaseLost], and means that another may have held the lock meanwhile. A second call repeats the answer.
func (h *HeldLock) Release() error { return h.release() }
