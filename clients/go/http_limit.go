package redisrl

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"
)

// Without ReserveFor a receipt has no costs to settle, and slots outlive it. It only has to cover a resend.
const requestReceiptTTL = time.Minute

// RateLimitOptions are the settings of [Client.RateLimit].
type RateLimitOptions struct {
	// DraftFields adds RateLimit and RateLimit-Policy, of draft-ietf-httpapi-ratelimit-headers-10.
	DraftFields bool
	// ReserveFor makes each request a reservation with this ttl, which its handler gets from
	// [ReservationOf]. The default is no reservation.
	ReserveFor time.Duration
	// WriteRefusal writes each answer of the middleware's own. The default writes {"detail": "TEXT"}.
	WriteRefusal RefusalWriter
}

type reservationKey struct{}

// ReservationOf gives what the innermost [Client.RateLimit] with ReserveFor has charged for this request,
// and false if there is none. What the handler reports is settled before the response ends.
func ReservationOf(r *http.Request) (*Reservation, bool) {
	reservation, ok := r.Context().Value(reservationKey{}).(*Reservation)
	return reservation, ok
}

// RateLimit is middleware that charges all of a request's rules or none, sets the X-RateLimit fields,
// and refuses with 429. A request without rules passes, and so does a CORS preflight.
// A [Slots] rule holds its slot until the handler returns.
func (c *Client) RateLimit(rulesOf func(*http.Request) []Rule, options RateLimitOptions) func(http.Handler) http.Handler {
	writeRefusal := options.WriteRefusal.orDefault()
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
			isReserved := options.ReserveFor > 0 || slices.ContainsFunc(rules, Rule.isLock)
			limited := &limitedWriter{ResponseWriter: w, holdsLastByte: isReserved}
			defer limited.finish()
			wasServed := false
			serve := func(ctx context.Context, reply LimitReply) {
				fields, _ := limitFields(rules, reply, options.DraftFields)
				keepStrictest(w.Header(), fields)
				limited.ownFields, wasServed = fieldsIn(w.Header()), true
				// Only a reservation has a context of its own.
				if isReserved {
					serveCopy(next, limited, r, r.WithContext(ctx))
				} else {
					next.ServeHTTP(limited, r)
				}
			}
			var err error
			if isReserved {
				err = c.serveReserved(r.Context(), options.ReserveFor, rules, serve)
			} else {
				err = c.serveCharged(r.Context(), rules, serve)
			}
			if refusal, ok := errors.AsType[*RefusedError](err); ok {
				writeRefusal(w, r, prepareRefusal(w.Header(), refusal, options.DraftFields))
			} else if err != nil && wasServed {
				c.options.Logger.Warn("redisrl: a request lost its slot", "path", r.URL.Path, "error", err)
			} else if err != nil {
				if run := runOf(r); run != nil {
					run.wasTurnedAway.Store(true)
				}
				writeRefusal(w, r, c.prepareFailure(w.Header(), r, err))
			}
		})
	}
}

func (c *Client) serveReserved(ctx context.Context, reserveFor time.Duration, rules []Rule, serve func(context.Context, LimitReply)) error {
	return c.Reserve(ctx, cmp.Or(reserveFor, requestReceiptTTL), rules, func(ctx context.Context, reservation *Reservation) error {
		if reserveFor > 0 {
			ctx = context.WithValue(ctx, reservationKey{}, reservation)
		}
		serve(ctx, reservation.Reply)
		return nil
	})
}

func (c *Client) serveCharged(ctx context.Context, rules []Rule, serve func(context.Context, LimitReply)) error {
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
