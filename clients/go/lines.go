package redisrl

import (
	"context"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"
)

// This is the address that go-redis gives a client that follows Sentinel.
const sentinelAddress = "FailoverClient"

// line is a client with one connection. Unlike a pooled connection, it can be closed in mid-call.
type line struct {
	// Embedding it would compile a wrapper for each of its many methods, in every user's build.
	client *redis.Client
	// This is empty if the server is not known, and the line is then used only once.
	server string
}

// linePool lends connections to calls that must wait without an inbox.
type linePool struct {
	mutex sync.Mutex
	idle  []line
	// Each line that is lent has one.
	permits  chan struct{}
	isClosed bool
}

func (p *linePool) take(ctx context.Context, node *redis.Client) (line, error) {
	select {
	case p.permits <- struct{}{}:
	case <-ctx.Done():
		return line{}, ctx.Err()
	}
	server := serverOf(ctx, node)
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for index, found := range slices.Backward(p.idle) {
		if found.server == server {
			p.idle = slices.Delete(p.idle, index, index+1)
			return found, nil
		}
	}
	if len(p.permits)+len(p.idle) > cap(p.permits) {
		_ = p.idle[0].client.Close()
		p.idle = slices.Delete(p.idle, 0, 1)
	}
	return line{redis.NewClient(lineOptions(node.Options())), server}, nil
}

func (p *linePool) giveBack(used line, isSound bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	<-p.permits
	if isSound && used.server != "" && !p.isClosed {
		p.idle = append(p.idle, used)
	} else {
		_ = used.client.Close()
	}
}

func (p *linePool) close() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, unused := range p.idle {
		_ = unused.client.Close()
	}
	p.idle, p.isClosed = nil, true
}

// serverOf asks under Sentinel, where an old primary goes on granting for some seconds after a failover.
func serverOf(ctx context.Context, node *redis.Client) string {
	if address := node.Options().Addr; address != sentinelAddress {
		return address
	}
	info, err := node.ClientInfo(ctx).Result()
	if err != nil {
		return ""
	}
	return info.LAddr
}

// lineOptions connect as the user's client does, without its timeouts and retries.
func lineOptions(from *redis.Options) *redis.Options {
	return &redis.Options{
		Network: from.Network, Addr: from.Addr, Dialer: from.Dialer, DialTimeout: from.DialTimeout,
		OnConnect: from.OnConnect, ClientName: from.ClientName, DB: from.DB,
		Username: from.Username, Password: from.Password,
		CredentialsProvider:          from.CredentialsProvider,
		CredentialsProviderContext:   from.CredentialsProviderContext,
		StreamingCredentialsProvider: from.StreamingCredentialsProvider,
		ConnMaxIdleTime:              from.ConnMaxIdleTime, ConnMaxLifetime: from.ConnMaxLifetime,
		Protocol: 2, DisableIdentity: true, PoolSize: 1, PipelinePoolSize: -1,
		MaxRetries: -1, DialerRetries: 1, ReadTimeout: -1, WriteTimeout: -1,
	}
}
