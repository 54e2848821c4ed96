package redisrl_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"redis-rl.invalid/redisrl"
)

const (
	// This is far beyond what anything takes. It only keeps a failure from hanging.
	patience = 40 * time.Second
	// A test can outlast this lease, and a busy machine still renews it in time.
	shortLease = 1500 * time.Millisecond
	hour       = time.Hour
)

var errWork = errors.New("the work failed")

// TestMain also checks that no goroutine of the library outlives its client.
func TestMain(m *testing.M) {
	logging.Disable()
	status, stacks := m.Run(), make([]byte, 1<<22)
	for giveUpAt := time.Now().Add(patience); status == 0; time.Sleep(10 * time.Millisecond) {
		running := stacks[:runtime.Stack(stacks, true)]
		if !bytes.Contains(running, []byte("invalid/redisrl.")) {
			break
		}
		if time.Now().After(giveUpAt) {
			fmt.Printf("goroutines were left behind:\n%s", running)
			status = 1
		}
	}
	os.Exit(status)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func noError(t *testing.T, err error) {
	t.Helper()
	isError(t, err, nil)
}

func isError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func statusOf(err error) redisrl.Status {
	if refusal, ok := errors.AsType[*redisrl.RefusedError](err); ok && errors.Is(err, redisrl.ErrRefused) {
		return refusal.Status
	}
	return redisrl.Status(fmt.Sprint("no refusal: ", err))
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for giveUpAt := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(giveUpAt) {
			t.Fatal("gave up waiting until", what)
		}
	}
}

func receive[T any](t *testing.T, channel <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-channel:
	case <-time.After(patience):
		t.Fatal("gave up waiting")
	}
	return value
}

func inBackground[T any](run func() T) <-chan T {
	result := make(chan T, 1)
	go func() { result <- run() }()
	return result
}

func clientOn(t *testing.T, rdb redis.UniversalClient, options redisrl.Options) *redisrl.Client {
	options.WhenDown = cmp.Or(options.WhenDown, redisrl.Refuse)
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	rl := must(redisrl.New(rdb, options))
	t.Cleanup(func() {
		rl.Close()
		rdb.Close()
	})
	return rl
}

func (s *server) client(options redisrl.Options) *redisrl.Client {
	return clientOn(s.t, redis.NewClient(&redis.Options{Addr: s.address}), options)
}

func setUp(t *testing.T, config ...string) (context.Context, *server, *redisrl.Client) {
	t.Parallel()
	s := startServer(t, config...)
	return t.Context(), s, s.client(redisrl.Options{})
}

func nothing(context.Context, int64) error { return nil }

func charge(context.Context, redisrl.IdemReply) ([]byte, error) { return []byte("charged"), nil }

var firstPage = redisrl.PageRequest{Limit: 10, Window: hour, MaxLimit: 100}

// block runs work under one kind of lease on the key "{a}k".
type block func(ctx context.Context, rl *redisrl.Client, lease time.Duration, work func(context.Context) error) error

const key = "{a}k"

// blocks are listed by the command that starts them.
var blocks = map[string]block{
	"RL.LOCK": func(ctx context.Context, rl *redisrl.Client, lease time.Duration, work func(context.Context) error) error {
		return rl.Lock(ctx, key, redisrl.LockOptions{Lease: lease}, func(ctx context.Context, _ int64) error { return work(ctx) })
	},
	"RL.IDEM": func(ctx context.Context, rl *redisrl.Client, lease time.Duration, work func(context.Context) error) error {
		return errorOf(rl.Once(ctx, key, hour, redisrl.IdemOptions{Lease: lease},
			func(ctx context.Context, _ redisrl.IdemReply) ([]byte, error) { return []byte("charged"), work(ctx) }))
	},
	"RL.PAGE": func(ctx context.Context, rl *redisrl.Client, lease time.Duration, work func(context.Context) error) error {
		page := firstPage
		page.Lease = lease
		return rl.Page(ctx, key, page, func(ctx context.Context, _ redisrl.PageReply) (int64, error) { return page.Limit, work(ctx) })
	},
	"RL.RESERVE": func(ctx context.Context, rl *redisrl.Client, lease time.Duration, work func(context.Context) error) error {
		rules := []redisrl.Rule{redisrl.Slots(key, 1, lease), redisrl.Fixed("{a}tokens", 100, hour).Cost(10)}
		return rl.Reserve(ctx, hour, rules, func(ctx context.Context, _ *redisrl.Reservation) error { return work(ctx) })
	},
}

var finishes = map[string]string{"RL.LOCK": "RL.RELEASE", "RL.IDEM": "RL.COMMIT", "RL.PAGE": "RL.COMMIT", "RL.RESERVE": "RL.RELEASE"}

func forEachBlock(t *testing.T, test func(t *testing.T, command string, run block)) {
	t.Parallel()
	for command, run := range blocks {
		t.Run(command, func(t *testing.T) { test(t, command, run) })
	}
}

// awaitFinished checks what work that succeeded leaves at its key.
func (s *server) awaitFinished(command string) {
	s.t.Helper()
	switch command {
	case "RL.IDEM":
		equal(s.t, s.field(key, "status"), "done")
	case "RL.PAGE":
		equal[any](s.t, s.field(key, "next_offset"), firstPage.Limit)
	default:
		s.awaitGone(key)
	}
}

// isFree says whether the key has no holder and no claim.
func (s *server) isFree() bool {
	return s.run("EXISTS", key) == int64(0) || s.field(key, "claim_count") == int64(0) && s.field(key, "next_offset") == int64(0)
}

// meddler disturbs one call on its way to a real server, or its reply on the way back.
type meddler struct {
	command    string
	beforeSend func()
	// If this is true, the reply is lost with its connection.
	afterReply func() bool
	// The read times out although the reply has come.
	isLate   bool
	hasActed atomic.Bool
}

func (m *meddler) client(s *server, options redisrl.Options) *redisrl.Client {
	return clientOn(s.t, redis.NewClient(&redis.Options{Addr: s.address, Dialer: m.dial}), options)
}

func (m *meddler) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &meddledConn{Conn: conn, meddler: m}, nil
}

type meddledConn struct {
	net.Conn
	meddler  *meddler
	isChosen bool
}

func (c *meddledConn) Write(sent []byte) (int, error) {
	if bytes.Contains(sent, []byte(c.meddler.command)) && c.meddler.hasActed.CompareAndSwap(false, true) {
		if c.isChosen = true; c.meddler.beforeSend != nil {
			c.meddler.beforeSend()
		}
	}
	return c.Conn.Write(sent)
}

func (c *meddledConn) Read(buffer []byte) (int, error) {
	if c.isChosen && c.meddler.isLate {
		c.Conn.Read(buffer)
		c.SetReadDeadline(time.Now())
	}
	size, err := c.Conn.Read(buffer)
	if c.isChosen && c.meddler.afterReply != nil {
		if c.isChosen = false; c.meddler.afterReply() {
			c.Close()
			return 0, io.EOF
		}
	}
	return size, err
}

// hook stands around each single command, as a tracer does.
type hook func(cmd redis.Cmder, send func() error) error

func (hook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return h(cmd, func() error { return next(ctx, cmd) })
	}
}

// logbook is a logger's output.
type logbook struct {
	mutex sync.Mutex
	text  bytes.Buffer
}

func (l *logbook) Write(line []byte) (int, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.text.Write(line)
}

func (l *logbook) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *logbook) has(text string) bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return bytes.Contains(l.text.Bytes(), []byte(text))
}
