// An orders API with a rate limit, an idempotent payment, a guarded export, a locked job and a chat.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"redis-rl.invalid/redisrl"
)

const largestNumber = 1_000_000_000

type order struct {
	ID    int    `json:"id"`
	User  string `json:"user"`
	Cents int64  `json:"cents"`
}

type api struct {
	rl *redisrl.Client

	// These stand in for a database.
	mutex       sync.Mutex
	orders      []order
	reportFence int64
}

func main() {
	options, err := redis.ParseURL(cmp.Or(os.Getenv("REDIS_URL"), "redis://127.0.0.1:6379"))
	if err != nil {
		log.Fatal("REDIS_URL: ", err)
	}
	rl, err := redisrl.New(redis.NewClient(options), redisrl.Options{WhenDown: redisrl.Allow})
	if err != nil {
		log.Fatal(err)
	}
	a, routes := &api{rl: rl}, http.NewServeMux()
	routes.Handle("POST /orders", endpoint(http.StatusCreated, a.pay))
	routes.Handle("GET /export", endpoint(http.StatusOK, a.export))
	routes.Handle("POST /report", endpoint(http.StatusOK, a.report))
	routes.Handle("POST /chat", endpoint(http.StatusOK, a.chat))

	idempotent := rl.Idempotency(caller, redisrl.IdempotencyOptions{})
	limited := rl.RateLimit(func(r *http.Request) []redisrl.Rule {
		return []redisrl.Rule{redisrl.Slide("rate:"+caller(r), 10, time.Minute)}
	}, redisrl.RateLimitOptions{})

	address := net.JoinHostPort("127.0.0.1", cmp.Or(os.Getenv("PORT"), "8000"))
	log.Println("serving on", address)
	server := http.Server{Addr: address, Handler: limited(idempotent(routes)), ReadHeaderTimeout: time.Minute}
	log.Fatal(server.ListenAndServe())
}

// A real API would take this from its authentication. A stranger has no name, and so cannot pay.
func caller(r *http.Request) string {
	return r.Header.Get("X-User")
}

// problem is an error that the client gets to see.
type problem struct {
	status int
	Detail string `json:"detail"`
}

func (p problem) Error() string { return p.Detail }

func invalid(detail string) error { return problem{http.StatusUnprocessableEntity, detail} }

func endpoint(success int, handle func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		status := success
		answer, err := handle(r)
		if redisrl.WriteError(w, err) {
			return
		}
		if shown, ok := errors.AsType[problem](err); ok {
			status, answer = shown.status, shown
		} else if err != nil {
			log.Printf("%q: %v", r.URL.Path, err)
			status, answer = http.StatusInternalServerError, problem{Detail: "Internal server error."}
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		if err := json.NewEncoder(w).Encode(answer); err != nil {
			log.Printf("%q: %v", r.URL.Path, err)
		}
	}
}

// pay only requires the header. The middleware does the rest.
func (a *api) pay(r *http.Request) (any, error) {
	var body struct{ Cents int64 }
	if r.Header.Get("Idempotency-Key") == "" {
		return nil, invalid("Idempotency-Key is required")
	}
	if json.NewDecoder(r.Body).Decode(&body) != nil || body.Cents < 1 {
		return nil, invalid("cents must be a whole number above 0")
	}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.orders = append(a.orders, order{len(a.orders) + 1, caller(r), body.Cents})
	return a.orders[len(a.orders)-1], nil
}

func (a *api) allOrders() []order {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	return append([]order{}, a.orders...)
}

func (a *api) export(r *http.Request) (any, error) {
	limit, limitErr := strconv.ParseInt(cmp.Or(r.FormValue("limit"), "100"), 10, 64)
	offset, offsetErr := strconv.ParseInt(cmp.Or(r.FormValue("offset"), "0"), 10, 64)
	if limitErr != nil || offsetErr != nil || limit < 1 || offset < 0 || max(limit, offset) > largestNumber {
		return nil, invalid("limit must be from 1, and offset from 0, to 1000000000")
	}
	var rows []order
	page := redisrl.PageRequest{Limit: limit, Offset: offset, Window: time.Hour, MaxLimit: 500}
	err := a.rl.Page(r.Context(), "export:"+caller(r), page, func(context.Context, redisrl.PageReply) (int64, error) {
		own := slices.DeleteFunc(a.allOrders(), func(o order) bool { return o.User != caller(r) })
		rows = own[min(int(offset), len(own)):min(int(offset+limit), len(own))]
		return limit, nil
	})
	return rows, err
}

func (a *api) report(r *http.Request) (any, error) {
	var totalCents int64
	err := a.rl.Lock(r.Context(), "job:report", redisrl.LockOptions{}, func(ctx context.Context, fence int64) error {
		for _, o := range a.allOrders() {
			totalCents += o.Cents
		}
		if err := workFor(ctx, 2*time.Second); err != nil {
			return err
		}
		// In SQL: UPDATE report SET ... WHERE fence <= :fence
		a.mutex.Lock()
		defer a.mutex.Unlock()
		if fence < a.reportFence {
			return problem{http.StatusConflict, "a later run has written the report"}
		}
		a.reportFence = fence
		return nil
	})
	return map[string]int64{"total_cents": totalCents}, err
}

func (a *api) chat(r *http.Request) (any, error) {
	body := struct {
		MaxTokens int64 `json:"max_tokens"`
		Seconds   float64
	}{Seconds: -1}
	err := json.NewDecoder(r.Body).Decode(&body)
	if err != nil || body.MaxTokens < 1 || body.MaxTokens > largestNumber || body.Seconds < 0 || body.Seconds > 60 {
		return nil, invalid("max_tokens must be from 1 to 1000000000, and seconds from 0 to 60")
	}
	// The braces keep both keys on one node of a cluster.
	running, tokens := "{chat:"+caller(r)+"}:running", "{chat:"+caller(r)+"}:tokens"
	rules := []redisrl.Rule{
		redisrl.Slots(running, 2, 30*time.Second),
		redisrl.Slide(tokens, 1_000, time.Minute).Cost(body.MaxTokens),
	}
	err = a.rl.Reserve(r.Context(), 10*time.Minute, rules, func(ctx context.Context, reservation *redisrl.Reservation) error {
		if err := workFor(ctx, time.Duration(body.Seconds*float64(time.Second))); err != nil {
			return err
		}
		return reservation.Report(tokens, body.MaxTokens/2)
	})
	return map[string]int64{"tokens": body.MaxTokens / 2}, err
}

// workFor stands in for a slow job, which stops if its lease is lost or its client has gone.
func workFor(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
