package redisrl

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"
)

// A receipt has no costs to settle here, and slots outlive it. It only has to cover a resend.
const requestReceiptTTL = time.Minute

// RateLimitOptions are the settings of [Client.RateLimit].
type RateLimitOptions struct {
	// DraftFields adds RateLimit and RateLimit-Policy, of draft-ietf-httpapi-ratelimit-headers-10.
	DraftFields bool
}

// RateLimit is middleware that charges all of a request's rules or none, sets the X-RateLimit fields,
// and refuses with 429. A request without rules passes, and so does a CORS preflight.
// A [Slots] rule holds its slot until the handler returns.
func (c *Client) RateLimit(rulesOf func(*http.Request) []Rule, options RateLimitOptions) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var rules []Rule
			if !isPreflight(r) {
				rules = rulesOf(r)
			}
			if len(rules) == 0 {
				next.ServeHTTP(w, r)
				return
			}
			limited := &limitedWriter{ResponseWriter: w, holdsLastByte: slices.ContainsFunc(rules, Rule.isLock)}
			defer limited.finish()
			wasServed := false
			err := c.charged(r.Context(), rules, func(ctx context.Context, reply LimitReply) {
				fields, _ := limitFields(rules, reply, options.DraftFields)
				keepStrictest(w.Header(), fields)
				limited.ownFields, wasServed = fieldsIn(w.Header()), true
				// Only a slot has a context of its own.
				if limited.holdsLastByte {
					serveCopy(next, limited, r, r.WithContext(ctx))
				} else {
					next.ServeHTTP(limited, r)
				}
			})
			if refusal, ok := errors.AsType[*RefusedError](err); ok {
				writeRefusal(w, refusal, options.DraftFields)
			} else if err != nil && wasServed {
				c.options.Logger.Warn("redisrl: a request lost its slot", "path", r.URL.Path, "error", err)
			} else if err != nil {
				if run := runOf(r); run != nil {
					run.wasTurnedAway.Store(true)
				}
				c.writeFailure(w, r, err)
			}
		})
	}
}

func (c *Client) charged(ctx context.Context, rules []Rule, serve func(context.Context, LimitReply)) error {
	if slices.ContainsFunc(rules, Rule.isLock) {
		return c.Reserve(ctx, requestReceiptTTL, rules, func(ctx context.Context, reservation *Reservation) error {
			serve(ctx, reservation.Reply)
			return nil
		})
	}
	reply, err := c.All(ctx, rules...)
	if err != nil {
		return err
	}
	if !reply.Allowed {
		return refusalOf(rules, reply)
	}
	serve(ctx, reply)
	return nil
}

func isPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && r.Header["Origin"] != nil && r.Header["Access-Control-Request-Method"] != nil
}
