package redisrl

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	readDuration = time.Second
	// While a slot moves, a read can find no inbox although calls are queued, again and again.
	pauseAfterGone = 20 * time.Millisecond
	// Only a new connection follows Sentinel to a new primary, and the old one may go on answering.
	sentinelConnectionLifetime = 3 * time.Second
	// This is the address that go-redis gives a client that follows Sentinel.
	sentinelAddress = "FailoverClient"
)

// inboxReader has a connection of its own, so that it neither queues behind calls nor takes the last
// connection of a small pool from the renewals.
type inboxReader struct {
	client *Client
	box    *inbox
	cursor int64

	connection *redis.Client
	address    string
	disconnect func()
}

func (c *Client) startReader(box *inbox) {
	reader := &inboxReader{client: c, box: box, disconnect: func() {}}
	go reader.run()
}

func (r *inboxReader) run() {
	open, inboxes := r.client.open, r.client.inboxes
	defer func() { r.disconnect() }()
	for backoff := shortestBackoff; open.Err() == nil; {
		reply, err := r.client.routed(open, inboxes.keyOf(r.box), r.read)
		tags := valuesOf(valuesOf(reply).at(1))
		switch {
		case err == nil && reply == nil:
			r.disconnect()
			sleep(open, pauseAfterGone)
			inboxes.resend(r.box)
			return
		case err == nil:
			r.cursor, backoff = valuesOf(reply).number(0), shortestBackoff
			inboxes.tell(tags)
		case errors.Is(err, ErrUnavailable):
			sleep(open, backoff)
			backoff = min(2*backoff, longestBackoff)
		default:
			// Reading again cannot cure a denial, and nothing else would tell these calls.
			inboxes.fail(r.box, err)
			return
		}
		// A busy inbox is often empty for a moment, which is not worth a new connection.
		if len(tags) == 0 && inboxes.dropIfEmpty(r.box) {
			return
		}
	}
}

func (r *inboxReader) read(node *redis.Client, isAsking bool) (any, error) {
	c := r.client
	if r.address != node.Options().Addr {
		r.connect(node.Options())
	}
	read := []any{"RL.INBOX", c.inboxes.keyOf(r.box), r.box.id, r.cursor, millis(readDuration)}
	replies, err := exchange(c.open, r.connection, isAsking, read)
	c.nodeOf(node).note(err)
	return valuesOf(replies).at(0), err
}

func (r *inboxReader) connect(from *redis.Options) {
	r.disconnect()
	// It connects as the user's client does, without that client's timeouts and retries.
	options := &redis.Options{
		Network: from.Network, Addr: from.Addr, Dialer: from.Dialer, DialTimeout: from.DialTimeout,
		OnConnect: from.OnConnect, ClientName: from.ClientName, DB: from.DB,
		Username: from.Username, Password: from.Password,
		CredentialsProvider:          from.CredentialsProvider,
		CredentialsProviderContext:   from.CredentialsProviderContext,
		StreamingCredentialsProvider: from.StreamingCredentialsProvider,
		ConnMaxIdleTime:              from.ConnMaxIdleTime, ConnMaxLifetime: from.ConnMaxLifetime,
		Protocol: 2, DisableIdentity: true, PoolSize: 1, PipelinePoolSize: -1,
		MaxRetries: -1, DialerRetries: 1, ReadTimeout: readDuration + replyGrace, WriteTimeout: replyGrace,
	}
	if from.Addr == sentinelAddress {
		options.ConnMaxLifetime = sentinelConnectionLifetime
	}
	connection := redis.NewClient(options)
	stop := context.AfterFunc(r.client.open, func() { _ = connection.Close() })
	r.connection, r.address = connection, from.Addr
	r.disconnect = func() {
		if stop() {
			_ = connection.Close()
		}
	}
}
