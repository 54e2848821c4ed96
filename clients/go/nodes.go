package redisrl

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A node that has left a call without a reply gets so long to answer a PING.
	secondChance = 500 * time.Millisecond
	// This ends a probe if the client has no read timeout, since other calls pass while it lasts.
	probeTimeout = 5 * time.Second
)

// node is a primary, with the client that go-redis has for it now.
type node struct {
	client *redis.Client
	*nodeState
}

type nodeState struct {
	reachability
	replicaMemory
	// New calls get three quarters of the pool, so that upkeep never queues behind them.
	seats chan struct{}
	// Calls that wait for a slow replica need one of these too, so that they leave other new calls a seat.
	confirmingSeats chan struct{}
	// A crowd of cancelled calls is given back through these, so that renewals do not queue behind that either.
	backgroundSeats chan struct{}
	// Calls that fail together share one PING.
	judging sync.Mutex
	// This counts from processStart, which keeps it on the monotonic clock.
	lastReplyNanos atomic.Int64
}

var processStart = time.Now()

func (c *Client) nodeOf(client *redis.Client) node {
	options := client.Options()
	state, ok := c.nodes.Load(options.Addr)
	if !ok {
		state, _ = c.nodes.LoadOrStore(options.Addr, &nodeState{
			seats:           make(chan struct{}, max(poolSize(options)*3/4, 1)),
			confirmingSeats: make(chan struct{}, max(poolSize(options)/2, 1)),
			backgroundSeats: make(chan struct{}, max(poolSize(options)/2, 1)),
		})
	}
	return node{client, state.(*nodeState)}
}

func poolSize(options *redis.Options) int {
	if options.MaxActiveConns > 0 {
		return min(options.PoolSize, options.MaxActiveConns)
	}
	return options.PoolSize
}

// primary finds a key's node, whether or not that can be reached.
func (c *Client) primary(ctx context.Context, key string) (node, error) {
	cluster, isCluster := c.rdb.(*redis.ClusterClient)
	if !isCluster {
		return c.nodeOf(c.rdb.(*redis.Client)), nil
	}
	client, err := cluster.MasterForKey(ctx, key)
	if err != nil {
		return node{}, translated(err)
	}
	return c.nodeOf(client), nil
}

// reach finds the node for a new call, or gives the outage that keeps the call from it.
func (c *Client) reach(ctx context.Context, key string) (node, error) {
	if err := c.loadSlots(ctx, key); err != nil {
		return node{}, err
	}
	n, err := c.primary(ctx, key)
	if err != nil {
		return node{}, err
	}
	// The call itself is no good as a probe, since it may block on a node that is back.
	return n, n.admitBriefly(func() { n.probe(context.WithoutCancel(ctx)) })
}

func (n node) probe(ctx context.Context) {
	timeout := n.client.Options().ReadTimeout
	if timeout <= 0 {
		timeout = probeTimeout
	}
	start := time.Now()
	err := n.ping(ctx, timeout)
	switch {
	case errors.Is(err, errClosed):
		n.forget()
	case errors.Is(err, errNoReply) && !n.hasRepliedSince(start):
		n.remember(err)
	}
}

func (n node) ping(ctx context.Context, timeout time.Duration) error {
	err := translated(n.client.WithTimeout(timeout).Process(ctx, singleTry{redis.NewCmd(ctx, "PING")}))
	n.note(err)
	return err
}

// note takes any reply, also an error, as proof that the node is there.
func (n node) note(err error) {
	if !errors.Is(err, errNoReply) && !errors.Is(err, errPoolFull) && !errors.Is(err, errClosed) {
		n.lastReplyNanos.Store(int64(time.Since(processStart)))
		n.forget()
	}
}

func (n node) hasRepliedSince(start time.Time) bool {
	return n.lastReplyNanos.Load() > int64(start.Sub(processStart))
}

// judge decides what it means that a call has had no reply since start, and remembers a silent node.
func (n node) judge(err error, start time.Time) error {
	// In TLS 1.3 the server judges the client after the handshake, and its reset can overtake its reason.
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "write" && !failed.Timeout() && n.client.Options().TLSConfig != nil {
		return fmt.Errorf("%w: %v", errCutOff, failed)
	}
	n.judging.Lock()
	defer n.judging.Unlock()
	if n.outage() != nil {
		return err
	}
	if !n.hasRepliedSince(start) {
		// Other code can fill the pool, and then nothing was asked of the node.
		if errors.Is(err, errNoSeat) && n.isPoolFull() {
			return errPoolFull
		}
		// A process that was stalled times out with its replies unread, so the node is asked afresh.
		ctx, cancel := context.WithTimeout(context.Background(), secondChance)
		defer cancel()
		_ = n.ping(ctx, secondChance)
	}
	switch {
	case !n.hasRepliedSince(start):
		n.remember(err)
	case errors.Is(err, errNoSeat):
		return errPoolFull
	case isTimeout(err):
		return fmt.Errorf("%w: %w", errSlow, err)
	}
	return err
}

func (n node) isPoolFull() bool {
	stats := n.client.PoolStats()
	return int(stats.TotalConns)-int(stats.IdleConns) >= poolSize(n.client.Options())
}

func (n node) takeSeat(ctx context.Context) error {
	select {
	case n.seats <- struct{}{}:
		return nil
	default:
	}
	start := time.Now()
	select {
	case n.seats <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(n.client.Options().PoolTimeout):
		return n.judge(errNoSeat, start)
	}
	// The call that had the seat may have found the node gone.
	err := n.outage()
	if err != nil {
		n.leaveSeat()
	}
	return err
}

func (n node) leaveSeat() { <-n.seats }
