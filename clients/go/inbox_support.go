package redisrl

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	supportUnknown int32 = iota
	supportPresent
	supportAbsent
)

// inboxSupport remembers whether the server has RL.INBOX, and lets this user send it.
type inboxSupport struct {
	state atomic.Int32
	// Waits that start together share one question.
	asking  chan struct{}
	warning sync.Once
}

func emptyRead(key string) request { return command("RL.INBOX", key, "0-0", 0, 0) }

func (c *Client) hasInboxes(ctx context.Context, key string) (bool, error) {
	support := &c.inboxSupport
	if support.state.Load() == supportUnknown {
		if err := c.askForInboxes(ctx, key); err != nil {
			return false, err
		}
	}
	return support.state.Load() != supportAbsent, nil
}

func (c *Client) askForInboxes(ctx context.Context, key string) error {
	support := &c.inboxSupport
	select {
	case support.asking <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-support.asking }()
	if support.state.Load() != supportUnknown {
		return nil
	}
	_, err := c.send(ctx, emptyRead(key))
	switch {
	case err == nil:
		support.state.Store(supportPresent)
	case errors.Is(err, ErrModuleMissing), isInboxDenied(err):
		c.doWithoutInboxes(err)
	default:
		return err
	}
	return nil
}

// isInboxDenied is false for a denied key, which says nothing about other calls.
func isInboxDenied(err error) bool {
	text := strings.ToLower(err.Error())
	return strings.Contains(text, "noperm") && strings.Contains(text, "'rl.inbox'")
}

func (c *Client) doWithoutInboxes(cause error) {
	c.inboxSupport.state.Store(supportAbsent)
	c.inboxSupport.warning.Do(func() {
		c.options.Logger.Warn("redisrl: each waiting call takes a connection; to avoid that, load the module 0.3.0 or later, "+
			"and give the ACL user +rl.inbox +rl.cancel", "error", cause)
	})
}

// isExplainedByAnOldModule asks the server, since a module before 0.3.0 takes the options of a whole
// call for a key, and its errors then look like the caller's mistakes.
func (c *Client) isExplainedByAnOldModule(ctx context.Context, key string, err error) bool {
	reply := replyIn(err)
	if reply == nil || errors.Is(err, ErrUnavailable) {
		return false
	}
	if code, _, _ := strings.Cut(reply.Error(), " "); code != "ERR" && code != "CROSSSLOT" && code != "NOPERM" {
		return false
	}
	_, err = c.call(ctx, emptyRead(key))
	return errors.Is(err, ErrModuleMissing)
}
