package redisrl

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Ban refuses every call on a limiter's key for d, and returns the ban's time left. A banned lock gets
// no new holder.
func (c *Client) Ban(ctx context.Context, key string, d time.Duration) (time.Duration, error) {
	r := command("RL.BAN", c.prefixed(key))
	r.add(true, r.span("ban", d))
	left, err := c.call(ctx, r)
	return values{left}.duration(0), err
}

// Unban lifts a ban. It is false if there was none.
func (c *Client) Unban(ctx context.Context, key string) (bool, error) {
	return c.isYes(ctx, command("RL.UNBAN", c.prefixed(key)))
}

// Override makes every call on a limiter's key use limit in place of its own, for d. On a semaphore
// it replaces the permits.
func (c *Client) Override(ctx context.Context, key string, limit int64, d time.Duration) error {
	r := command("RL.OVERRIDE", c.prefixed(key), limit)
	r.add(true, r.span("duration", d))
	_, err := c.call(ctx, r)
	return err
}

// EndOverride removes an override. It is false if there was none.
func (c *Client) EndOverride(ctx context.Context, key string) (bool, error) {
	return c.isYes(ctx, command("RL.OVERRIDE", c.prefixed(key), "OFF"))
}

// Info has the fields of RL.INFO. A value is nil, an int64, a string, an Info or a []Info.
type Info map[string]any

// Info describes a key for people. It is nil if the key does not exist.
func (c *Client) Info(ctx context.Context, key string) (Info, error) {
	answer, err := c.call(ctx, command("RL.INFO", c.prefixed(key)))
	if answer == nil {
		return nil, err
	}
	return infoOf(answer), err
}

func infoOf(reply any) Info {
	pairs, info := valuesOf(reply), Info{}
	if fields, isMap := reply.(map[any]any); isMap {
		for name, value := range fields {
			pairs = append(pairs, name, value)
		}
	}
	for pair := range slices.Chunk(pairs, 2) {
		name, value := pair.text(0), pair.at(1)
		// Under RESP2 only its name tells a map from a list of maps.
		if _, isMap := value.(map[any]any); isMap || name == "override" {
			value = infoOf(value)
		} else if items, isList := value.([]any); isList {
			list := make([]Info, len(items))
			for index, item := range items {
				list[index] = infoOf(item)
			}
			value = list
		}
		info[name] = value
	}
	return info
}

// Refusals is a line of RL.TOP.
type Refusals struct {
	Key   string // The key that was refused.
	Count int64  // How often, in the last one to two minutes.
}

// Top lists up to count keys that were refused most, on all primaries. With shadow it lists what
// shadow limits would have refused.
func (c *Client) Top(ctx context.Context, count int, shadow bool) ([]Refusals, error) {
	return c.TopMatching(ctx, "", count, shadow)
}

// TopMatching is [Client.Top] for the keys that match a pattern, as in SCAN.
func (c *Client) TopMatching(ctx context.Context, pattern string, count int, shadow bool) ([]Refusals, error) {
	r := command("RL.TOP", "COUNT", count)
	c.addMatch(&r, pattern)
	r.add(shadow, "SHADOW")
	var top []Refusals
	err := c.onEachPrimary(ctx, func(node *redis.Client) error {
		lines, err := node.Do(ctx, r.words...).Slice()
		for _, line := range lines {
			top = append(top, Refusals{c.unprefixed(valuesOf(line).text(0)), valuesOf(line).number(1)})
		}
		return translated(err)
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(top, func(a, b Refusals) int { return cmp.Compare(b.Count, a.Count) })
	return top[:min(len(top), count)], nil
}

// ScanOptions choose what [Client.Scan] shows. The zero value shows all of the module's keys.
type ScanOptions struct {
	Match  string // A pattern for the keys, as in SCAN.
	Kind   string // A kind of RL.INFO, such as "lock".
	Status Status // Only requests with this status, or keys that are [StatusOverridden] or [StatusWaited].
}

// Scan calls visit with the module's keys on all primaries, until it returns an error.
// As with SCAN, a key may come more than once.
func (c *Client) Scan(ctx context.Context, options ScanOptions, visit func(key string, info Info) error) error {
	return c.onEachPrimary(ctx, func(node *redis.Client) error {
		for cursor := "0"; ; {
			r := command("RL.SCAN", cursor)
			c.addMatch(&r, options.Match)
			r.add(options.Kind != "", "KIND", options.Kind)
			r.add(options.Status != "", "STATUS", string(options.Status))
			reply, err := node.Do(ctx, r.words...).Slice()
			if err != nil {
				return translated(err)
			}
			for _, found := range valuesOf(values(reply).at(1)) {
				if err := visit(c.unprefixed(valuesOf(found).text(0)), infoOf(valuesOf(found).at(1))); err != nil {
					return err
				}
			}
			if cursor = values(reply).text(0); cursor == "0" {
				return nil
			}
		}
	})
}

var patternEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

func (c *Client) addMatch(r *request, pattern string) {
	r.add(pattern != "" || c.options.Prefix != "", "MATCH", patternEscaper.Replace(c.options.Prefix)+cmp.Or(pattern, "*"))
}

func (c *Client) unprefixed(key string) string { return strings.TrimPrefix(key, c.options.Prefix) }

// onEachPrimary goes through the nodes one by one, in the caller's goroutine.
func (c *Client) onEachPrimary(ctx context.Context, use func(*redis.Client) error) error {
	cluster, isCluster := c.rdb.(*redis.ClusterClient)
	if !isCluster {
		return use(c.rdb.(*redis.Client))
	}
	var nodes sync.Map
	err := translated(cluster.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error {
		nodes.Store(node, nil)
		return nil
	}))
	for node := range nodes.Range {
		if err == nil {
			err = use(node.(*redis.Client))
		}
	}
	return err
}
