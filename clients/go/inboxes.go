package redisrl

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
)

const (
	resendsAtOnce = 64
	// A resend that hangs holds up the later ones for no longer.
	resendPatience = 250 * time.Millisecond
)

// inboxes knows which calls wait, and in which node's inbox.
type inboxes struct {
	name string
	// This runs the reader of an inbox that has got its first waiter.
	startReader func(*inbox)

	mutex      sync.Mutex
	lastNumber uint64
	byTag      map[string]*waiter
	byID       map[string]*inbox
}

type inbox struct {
	id string
	// This is the key of the latest call that was queued, and leads to the node.
	key     string
	waiters map[*waiter]struct{}
}

// waiter is a call under one tag.
type waiter struct {
	number uint64
	tag    string
	// A nil asks for the call to be sent again, and an error ends it.
	wakeUps chan error
	// The tag has been told since the call was last sent.
	isTold atomic.Bool

	inbox *inbox
	// This is closed when the resend that the end of an inbox asked for is over.
	resent chan struct{}
}

func newInboxes(owner string, startReader func(*inbox)) *inboxes {
	name := strings.Map(func(letter rune) rune {
		if unicode.IsSpace(letter) {
			return '_'
		}
		return letter
	}, owner)
	return &inboxes{name: name, startReader: startReader, byTag: map[string]*waiter{}, byID: map[string]*inbox{}}
}

// register comes before the first send, since a tag can be told before its reply has been handled.
func (all *inboxes) register() *waiter {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	all.lastNumber++
	w := &waiter{number: all.lastNumber, tag: strconv.FormatUint(all.lastNumber, 10), wakeUps: make(chan error, 1)}
	all.byTag[w.tag] = w
	return w
}

func (all *inboxes) unregister(w *waiter) {
	endTurn := all.prepareSend(w)
	endTurn()
	all.mutex.Lock()
	defer all.mutex.Unlock()
	delete(all.byTag, w.tag)
}

// prepareSend takes a waiter out of its inbox, and forgets earlier wake-ups, which the send will answer.
func (all *inboxes) prepareSend(w *waiter) (endTurn func()) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if w.inbox != nil {
		delete(w.inbox.waiters, w)
		w.inbox = nil
	}
	select {
	case <-w.wakeUps:
	default:
	}
	resent := w.resent
	w.resent = nil
	return func() {
		if resent != nil {
			close(resent)
		}
	}
}

func (all *inboxes) join(w *waiter, id, key string) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	box, isRead := all.byID[id]
	if !isRead {
		box = &inbox{id: id, waiters: map[*waiter]struct{}{}}
		all.byID[id] = box
		all.startReader(box)
	}
	box.key = key
	box.waiters[w] = struct{}{}
	w.inbox = box
}

func (all *inboxes) keyOf(box *inbox) string {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	return box.key
}

func (all *inboxes) tell(tags values) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	for index := range tags {
		if w := all.byTag[tags.text(index)]; w != nil {
			w.isTold.Store(true)
			w.wake(nil)
		}
	}
}

func (w *waiter) wake(err error) {
	select {
	case w.wakeUps <- err:
	default:
	}
}

// dropIfEmpty is true if the inbox needs its reader no more.
func (all *inboxes) dropIfEmpty(box *inbox) bool {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if len(box.waiters) > 0 {
		return false
	}
	delete(all.byID, box.id)
	return true
}

// drop gives the inbox's waiters, oldest first.
func (all *inboxes) drop(box *inbox) []*waiter {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	delete(all.byID, box.id)
	return slices.SortedFunc(maps.Keys(box.waiters), func(a, b *waiter) int { return cmp.Compare(a.number, b.number) })
}

func (all *inboxes) fail(box *inbox, err error) {
	for _, w := range all.drop(box) {
		w.wake(err)
	}
}

// resend has the calls of an inbox that is gone sent again. Calls that are sent together arrive in any
// order, so those at the head of the queue go one by one.
func (all *inboxes) resend(box *inbox) {
	waiters := all.drop(box)
	head := min(len(waiters), resendsAtOnce)
	for batch := range slices.Chunk(waiters[:head], 1) {
		all.resendTogether(box, batch)
	}
	for batch := range slices.Chunk(waiters[head:], resendsAtOnce) {
		all.resendTogether(box, batch)
	}
}

func (all *inboxes) resendTogether(box *inbox, batch []*waiter) {
	var resends []chan struct{}
	all.mutex.Lock()
	for _, w := range batch {
		if w.inbox == box {
			w.resent = make(chan struct{})
			resends = append(resends, w.resent)
			w.wake(nil)
		}
	}
	all.mutex.Unlock()
	patience := time.After(resendPatience)
	for _, resent := range resends {
		select {
		case <-resent:
		case <-patience:
			return
		}
	}
}
