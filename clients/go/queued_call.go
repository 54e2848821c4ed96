package redisrl

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

// queuedCall is a call that waits through an inbox. It leaves in its request what must be cancelled and
// given back if it fails.
type queuedCall struct {
	client  *Client
	request *request
	waiter  *waiter
	// A server that has lost the call starts its WAIT afresh, so the library keeps the deadline.
	endsAt    time.Time
	wasQueued bool
	// Only a grant that is collected undisturbed is known to have been renewed by that.
	wasDisturbed bool
	tagState     tagState
}

// tagState is what the server last made known about a call's present tag.
type tagState int

const (
	tagUnused tagState = iota
	tagQueued
	tagTold
)

func (q *queuedCall) run(ctx context.Context) (any, error) {
	q.waiter = q.client.inboxes.register()
	defer func() { q.client.inboxes.unregister(q.waiter) }()
	for {
		reply, err := q.awaitAnswer(ctx)
		if err != nil {
			return reply, err
		}
		q.request.cancellation = nil
		if !q.mayHaveLapsed(valuesOf(reply)) {
			return reply, nil
		}
		if _, err := q.client.send(ctx, *q.request.undo); err != nil {
			return nil, err
		}
		renamed := q.request.waiting.renamed
		if !q.hasTimeLeft() || q.request.isReservation() && renamed == nil {
			return reply, nil
		}
		if renamed != nil {
			*q.request = renamed()
		}
		q.takeNewTag()
	}
}

// mayHaveLapsed is true for the answer to a lease that ended before it was collected. A call that can
// never fit gets the same, but is then refused at once when it starts again.
func (q *queuedCall) mayHaveLapsed(answer values) bool {
	if q.tagState == tagUnused || q.request.undo == nil || answer.isAllowed() {
		return false
	}
	if q.request.words[0] == "RL.IDEM" {
		return idemReply(answer).Status == StatusBusy && q.hasTimeLeft()
	}
	return answer.number(3) < 0
}

func (q *queuedCall) awaitAnswer(ctx context.Context) (any, error) {
	for backoff := shortestBackoff; ; {
		reply, err := q.send(ctx)
		switch {
		case isQueued(reply):
			backoff = shortestBackoff
			err = q.sleepUntilTold(ctx)
		case !q.wasQueued || !isWorthOutlasting(err):
			return reply, err
		default:
			q.wasDisturbed = true
			if answer := q.answerBehind(ctx, err); answer != nil {
				return answer, nil
			}
			sleep(ctx, min(backoff, time.Until(q.endsAt)))
			backoff = min(2*backoff, longestBackoff)
			err = ctx.Err()
		}
		if err != nil {
			return nil, err
		}
		if !q.hasTimeLeft() && (q.wasDisturbed || !q.waiter.isTold.Load()) {
			return q.endNow(ctx)
		}
	}
}

func isQueued(reply any) bool { return valuesOf(reply).text(1) == "queued" }

func isWorthOutlasting(err error) bool {
	return errors.Is(err, ErrUnavailable) && !errors.Is(err, errClosed) && !errors.Is(err, errWaitFull)
}

func (q *queuedCall) hasTimeLeft() bool { return time.Now().Before(q.endsAt) }

// send queues the call or collects its answer, which are the same words.
func (q *queuedCall) send(ctx context.Context) (any, error) {
	inboxes, r := q.client.inboxes, q.request
	if q.waiter.isTold.Swap(false) {
		q.tagState = tagTold
	}
	endTurn := inboxes.prepareSend(q.waiter)
	defer endTurn()
	sentAt := time.Now()
	reply, err := q.client.send(ctx, r.withOption("INBOX", inboxes.name, q.waiter.tag))
	mayBeQueued := isQueued(reply) || !errors.Is(err, errNotSent) && (errors.Is(err, errNoReply) || errors.Is(err, errSlow))
	if mayBeQueued {
		r.cancellation = new(q.cancellation())
	}
	if isQueued(reply) {
		if endsAt := sentAt.Add(min(valuesOf(reply).duration(3), longestWait)); endsAt.Before(q.endsAt) {
			q.endsAt = endsAt
		}
		q.wasQueued = true
		// A tag that was told is queued again if the server has lost its answer.
		q.tagState = tagQueued
		inboxes.join(q.waiter, valuesOf(reply).text(2), r.key())
	} else if err == nil && r.askedAt != nil && q.tagState == tagTold && !q.wasDisturbed {
		*r.askedAt = sentAt
	}
	return reply, err
}

func (q *queuedCall) cancellation() request {
	return command("RL.CANCEL", q.request.key(), q.client.inboxes.name, q.waiter.tag)
}

// sleepUntilTold also ends when the inbox is gone, or the deadline has passed.
func (q *queuedCall) sleepUntilTold(ctx context.Context) error {
	deadline := time.NewTimer(time.Until(q.endsAt) + endGrace)
	defer deadline.Stop()
	select {
	case err := <-q.waiter.wakeUps:
		return err
	case <-deadline.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// answerBehind looks for an answer that an error reply hides, as on a full server. Without one the call
// gets a new tag, since a collected error is repeated under the old.
func (q *queuedCall) answerBehind(ctx context.Context, failure error) any {
	if !mayBeCollected(failure) || q.tagState == tagUnused {
		return nil
	}
	wasTold := q.tagState == tagTold || q.waiter.isTold.Load()
	answer, err := q.client.send(ctx, q.cancellation())
	if err != nil && !mayBeCollected(err) {
		return nil
	}
	if valuesOf(answer).isAllowed() || answer != nil && wasTold {
		return answer
	}
	q.takeNewTag()
	return nil
}

// mayBeCollected is false if the call did not get as far as the module, so that its tag may still be queued.
func mayBeCollected(err error) bool {
	reply := replyIn(err)
	return reply != nil && !redis.HasErrorPrefix(reply, "BUSY ")
}

func (q *queuedCall) takeNewTag() {
	q.client.inboxes.unregister(q.waiter)
	q.waiter = q.client.inboxes.register()
	q.tagState = tagUnused
}

// endNow takes the answer from RL.CANCEL.
func (q *queuedCall) endNow(ctx context.Context) (any, error) {
	q.wasDisturbed = true
	answer, err := q.client.send(ctx, q.cancellation())
	if err != nil {
		return nil, err
	}
	if answer != nil {
		return answer, nil
	}
	// The server has lost the call, and now answers it without a wait.
	reply, err := q.send(ctx)
	if isQueued(reply) {
		// Yet another node has taken over, and knows nothing of the cancellation.
		return nil, errSlow
	}
	return reply, err
}
