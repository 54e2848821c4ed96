package redisrl

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"
)

// Limit charges one rule, with RL.FIXED, RL.SLIDE or RL.BUCKET. A refusal is a reply, not an error.
func (c *Client) Limit(ctx context.Context, rule Rule) (LimitReply, error) {
	rules := []Rule{rule}
	if rule.isLock() {
		return LimitReply{}, errSlotsNeedReceipt
	}
	return c.decide(ctx, request{}, rules, func(t try) []any {
		words := append(make([]any, 0, 8), "RL."+rule.kind, rule.key)
		for _, word := range rule.words(t) {
			words = append(words, word)
		}
		return words
	})
}

// All charges every rule or none, with RL.ALL. In a cluster the keys must share a slot.
func (c *Client) All(ctx context.Context, rules ...Rule) (LimitReply, error) {
	if slices.ContainsFunc(rules, Rule.isLock) {
		return LimitReply{}, errSlotsNeedReceipt
	}
	return c.decide(ctx, request{}, rules, combined(rules, "RL.ALL"))
}

var errSlotsNeedReceipt = errors.New("redisrl: a Slots rule works only in Reserve and TryReserve")

// TryReserve is [Client.All] with a receipt that lasts for ttl, so that it can be resent and settled.
// [Client.NewReceipt] makes the name. If ctx ends first, it is settled at 0, so use a new name after that.
// Most programs want [Client.Reserve].
func (c *Client) TryReserve(ctx context.Context, receipt string, ttl time.Duration, rules ...Rule) (LimitReply, error) {
	return c.reserve(ctx, request{}.namedByCaller(), receipt, ttl, rules)
}

func (c *Client) reserve(ctx context.Context, r request, receipt string, ttl time.Duration, rules []Rule) (LimitReply, error) {
	nothing := make(map[string]int64, len(rules))
	for _, rule := range rules {
		nothing[rule.key] = 0
	}
	r.isDurable = slices.ContainsFunc(rules, Rule.isLock)
	r.undo, r.undoFor = new(settlement(receipt, nothing)), ttl
	// Work that goes ahead unchecked keeps whatever it was charged.
	r.standsInOutage = c.options.WhenDown == Allow && !r.isDurable
	return c.decide(ctx, r, rules, combined(rules, "RL.RESERVE", receipt, millis(ttl)))
}

// Settle replaces reserved costs with real ones, by key. A cost of 0 releases a [Slots] rule.
// It is false if there is no such receipt.
func (c *Client) Settle(ctx context.Context, receipt string, costs map[string]int64) (bool, error) {
	return c.confirm(ctx, settlement(receipt, costs))
}

func settlement(receipt string, costs map[string]int64) request {
	r := upkeep("RL.SETTLE", receipt)
	for _, key := range slices.Sorted(maps.Keys(costs)) {
		r.words = append(r.words, key, costs[key])
	}
	return r
}

func combined(rules []Rule, start ...any) func(try) []any {
	return func(t try) []any {
		words := slices.Clone(start)
		for _, rule := range rules {
			words = append(words, rule.key, rule.kind+" "+strings.Join(rule.words(t), " "))
		}
		return words
	}
}

func (c *Client) decide(ctx context.Context, r request, rules []Rule, words func(try) []any) (LimitReply, error) {
	if err := errors.Join(checkRules(rules), ctx.Err()); err != nil {
		return LimitReply{}, err
	}
	r.words = words(try{})
	var longest time.Duration
	for _, rule := range rules {
		longest = max(longest, rule.wait)
	}
	if longest > 0 {
		r.waiting = &waiting{longest, words, mayFit(rules)}
	}
	isReservation := r.undo != nil
	remembers := c.options.RememberRefusals && longest == 0 && !isReservation && !rules[0].has("PEEK")
	var hash rulesHash
	if remembers {
		hash = hashOf(r.words[0].(string), rules)
		if reply, ok := c.refusals.recall(hash); ok {
			return reply, nil
		}
	}
	askedAt := time.Now()
	answer, err := c.call(ctx, r)
	if err != nil {
		return c.unchecked(err, rules)
	}
	reply := limitReply(valuesOf(answer))
	if remembers && !reply.Allowed {
		c.refusals.keep(hash, reply, askedAt)
	}
	return reply, nil
}

func (c *Client) unchecked(err error, rules []Rule) (LimitReply, error) {
	if !isOutage(err) || c.options.WhenDown == Refuse || slices.ContainsFunc(rules, Rule.isLock) {
		return LimitReply{}, err
	}
	c.options.Logger.Warn("redisrl: a call goes through unchecked", "key", rules[0].key, "error", err)
	return LimitReply{Allowed: true, Unchecked: true}, nil
}

// mayFit judges a poll as the server judges a waiter.
func mayFit(rules []Rule) func(values, time.Duration) bool {
	return func(refusal values, elapsed time.Duration) bool {
		reply := limitReply(refusal)
		if reply.Rules == nil {
			reply.Rules = []LimitReply{reply}
		}
		for index, own := range reply.Rules {
			left := rules[index].wait - elapsed
			if !own.Allowed && (left <= 0 || own.RetryAfter < 0 || own.RetryAfter > left && !rules[index].isLock()) {
				return false
			}
		}
		return true
	}
}

// Throttle is redis-cell's CL.THROTTLE, which the setting rl.cl-throttle turns on. It charges
// quantity to a bucket of maxBurst + 1, which refills at rate in each period of whole seconds.
func (c *Client) Throttle(ctx context.Context, key string, maxBurst, rate int64, period time.Duration, quantity int64) (LimitReply, error) {
	answer, err := c.call(ctx, command("CL.THROTTLE", key, maxBurst, rate, period.Seconds(), quantity))
	if err != nil {
		return c.unchecked(err, []Rule{{key: key}})
	}
	v := valuesOf(answer)
	reply := LimitReply{Allowed: v.at(0) == int64(0), Limit: v.number(1), Remaining: v.number(2)}
	reply.ResetAfter = time.Duration(v.number(4)) * time.Second
	if !reply.Allowed {
		reply.RetryAfter = time.Duration(v.number(3)) * time.Second
	}
	return reply, nil
}
