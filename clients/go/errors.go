package redisrl

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	// ErrRefused matches every [RefusedError].
	ErrRefused = errors.New("redisrl: refused")
	// ErrUnavailable means that Redis cannot be reached, or cannot decide now.
	ErrUnavailable = errors.New("redisrl: Redis is unavailable")
	// ErrNotReplicated means that too few replicas confirmed. It also matches [ErrUnavailable].
	ErrNotReplicated = fmt.Errorf("%w: too few replicas confirmed", ErrUnavailable)
	// ErrModuleMissing means that the server does not know one of the module's commands.
	ErrModuleMissing = errors.New("redisrl: the server lacks a command of redis-rl")
	// ErrLeaseLost means that a lease ended before the work did, so another may have acted meanwhile.
	ErrLeaseLost = errors.New("redisrl: the lease was lost")

	// None of these lifts a limit, since none shows that Redis is down.
	errPoolFull = fmt.Errorf("%w: the client has no connection to spare", ErrUnavailable)
	errClosed   = fmt.Errorf("%w: %w", ErrUnavailable, redis.ErrClosed)
	errSlow     = fmt.Errorf("%w: the call timed out, but the server answers others", ErrUnavailable)
	errCutOff   = fmt.Errorf("%w: the server cut the TLS connection, as it does if it rejects a certificate", ErrUnavailable)
	errWaitFull = fmt.Errorf("%w: the server has no room for another waiter", ErrUnavailable)

	errNoReply = fmt.Errorf("%w: no reply came", ErrUnavailable)
	errOverdue = fmt.Errorf("%w in time", errNoReply)
	errNoSeat  = fmt.Errorf("%w to the calls ahead of this one", errNoReply)
	errNotSent = errors.New("redisrl: not sent, because of an earlier failure")
)

// RefusedError says that the module did not let the work start.
type RefusedError struct {
	// Key is the key that refused.
	Key string
	// Status is the status of the request or page, or else [StatusLimited] or [StatusBusy].
	Status Status
	// RetryAfter is negative if waiting cannot help.
	RetryAfter time.Duration
	// Reply is the whole [LimitReply], [LockReply], [IdemReply] or [PageReply].
	Reply any

	rules []Rule
}

// Error names the key and the status.
func (e *RefusedError) Error() string {
	return fmt.Sprintf("%v: %q: %s", ErrRefused, e.Key, e.Status)
}

// Unwrap returns [ErrRefused].
func (e *RefusedError) Unwrap() error { return ErrRefused }

var outagePrefixes = []string{
	"LOADING", "READONLY", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN", "MOVED", "ASK ", "NOREPLICAS",
	"MISCONF", "UNBLOCKED", "BUSY ", "OOM", "max number of clients",
}

// These are found anywhere in an error's text, since Sentinel's client and hooks put their own around it.
var mistakeCodes = []string{"WRONGPASS", "NOAUTH", "WRONGTYPE"}

// translated sorts an error of go-redis. A mistake, such as a wrong password, is never an outage.
func translated(err error) error {
	if err == nil {
		return nil
	}
	has := func(prefix string) bool { return redis.HasErrorPrefix(err, prefix) }
	mentions := func(text string) bool { return strings.Contains(err.Error(), text) }
	_, isReply := errors.AsType[redis.Error](err)
	// Either side may have rejected the other's certificate.
	isUntrusted := !isReply && (mentions("certificate") || mentions("tls: handshake failure"))
	switch {
	case mentions("WAITFULL"):
		return fmt.Errorf("%w: %w", errWaitFull, err)
	case mentions("NOPERM"):
		return fmt.Errorf("redisrl: %w. Give the ACL user the rights that the manual lists", err)
	case isUntrusted, slices.ContainsFunc(mistakeCodes, mentions):
		return fmt.Errorf("redisrl: %w", err)
	case errors.Is(err, redis.Nil) && mentions("sentinels"):
		return fmt.Errorf("%w: Sentinel knows no primary: %v", errNoReply, err)
	case errors.Is(err, redis.Nil):
		return nil
	case errors.Is(err, redis.ErrPoolTimeout), errors.Is(err, redis.ErrPoolExhausted):
		return errPoolFull
	case errors.Is(err, redis.ErrClosed):
		return errClosed
	case !isReply:
		return fmt.Errorf("%w: %w", errNoReply, err)
	case has("unknown command"):
		const cure = "Load the module of this library's version, with 'loadmodule /path/to/libredis_rl.so'"
		return fmt.Errorf("%w: %w. %s", ErrModuleMissing, err, cure)
	case slices.ContainsFunc(outagePrefixes, has):
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return fmt.Errorf("redisrl: %w", err)
}

// replyIn gives the server's error reply, or nil if err has another cause.
func replyIn(err error) error {
	if reply, isReply := errors.AsType[redis.Error](err); isReply && !errors.Is(err, errNoReply) {
		return reply
	}
	return nil
}

// isOutage says whether [Allow] lets a limit pass after this error.
func isOutage(err error) bool {
	isCause := func(cause error) bool { return errors.Is(err, cause) }
	return isCause(ErrUnavailable) && !slices.ContainsFunc([]error{errPoolFull, errClosed, errSlow, errCutOff, errWaitFull}, isCause)
}

func isTimeout(err error) bool {
	network, isNetwork := errors.AsType[net.Error](err)
	return errors.Is(err, errOverdue) || errors.Is(err, context.DeadlineExceeded) || isNetwork && network.Timeout()
}

// mayPass says whether the same call can succeed later, as after a restart or a reload.
func mayPass(err error) bool {
	return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrModuleMissing)
}
