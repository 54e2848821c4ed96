package redisrl_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"redis-rl.invalid/redisrl"
)

func TestAHandlerSeesThatItIsRecovered(t *testing.T) {
	_, _, rl := setUp(t)
	post := serve(t, rl.Idempotency(ann, redisrl.IdempotencyOptions{Lease: shortLease, Wait: patience, Takeover: true})(
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			claim, ok := redisrl.ClaimOf(r)
			if claim.Status == redisrl.StatusNew {
				redisrl.KeepClaim(r)
			}
			fmt.Fprintf(w, "%v %s %d", ok, claim.Status, claim.Attempt)
		})))
	equal(t, post("/pay", "").body, "true new 1")
	equal(t, post("/pay", "").body, "true recovered 2")
	_, ok := redisrl.ClaimOf(httptest.NewRequest(http.MethodGet, "/", nil))
	equal(t, ok, false)
}

func TestTheNoteNamesTheRequest(t *testing.T) {
	_, _, rl := setUp(t)
	post := serve(t, rl.Idempotency(ann, redisrl.IdempotencyOptions{})(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		rl.Scan(r.Context(), redisrl.ScanOptions{Status: redisrl.StatusBusy}, func(_ string, info redisrl.Info) error {
			return errorOf(fmt.Fprint(w, info["note"]))
		})
	})))
	equal(t, post("/a%20b?secret=1", "", "Idempotency-Key", "\"t\xe9\"").body, "POST /a b té")
	equal(t, post("/"+strings.Repeat("%C3%A9", 600), "").body, "POST /"+strings.Repeat("é", 507)+" t1")
}

func TestARequiredKeyIsAskedOnlyOfWrites(t *testing.T) {
	_, _, rl := setUp(t)
	handler := rl.Idempotency(ann, redisrl.IdempotencyOptions{Required: true})(empty)
	for method, want := range map[string]string{"GET": "200 ", "DELETE": `400 {"detail": "This request needs an Idempotency-Key."}`} {
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, httptest.NewRequest(method, "/", nil))
		equal(t, fmt.Sprint(response.Code, " ", response.Body), want)
	}
	equal(t, serve(t, handler)("/", "").status, http.StatusOK)
}

func TestAnAPIWritesItsOwnRefusals(t *testing.T) {
	_, s, rl := setUp(t)
	own := func(w http.ResponseWriter, r *http.Request, refusal redisrl.HTTPRefusal) {
		w.WriteHeader(refusal.Status)
		fmt.Fprint(w, r.URL.Path, " ", refusal.Detail)
		if refused, ok := errors.AsType[*redisrl.RefusedError](refusal.Err); ok {
			fmt.Fprint(w, " ", refused.Status)
		}
	}
	rules := func(*http.Request) []redisrl.Rule { return []redisrl.Rule{redisrl.Fixed(key, 3, hour)} }
	post := serve(t, rl.RateLimit(rules, redisrl.RateLimitOptions{WriteRefusal: own})(
		rl.Idempotency(ann, redisrl.IdempotencyOptions{WriteRefusal: own})(empty)))
	equal(t, post("/pay", "1").status, http.StatusOK)
	equal(t, post("/pay", "2").body, "/pay This Idempotency-Key was used with another request. mismatch")
	equal(t, post("/pay", "1", "Idempotency-Key", `""`).body, "/pay Idempotency-Key must be one value of 1 to 255 bytes.")
	limited := post("/pay", "1")
	equal(t, limited.fields("X-RateLimit-Remaining")+" "+limited.body, "429 | 0 /pay Too many requests. limited")
	equal(t, limited.header.Get("Retry-After") != "", true)
	s.kill()
	equal(t, post("/pay", "1").body, "/pay The service cannot take this request now.")
}

func TestRealCostsAreSettledBeforeTheResponseEnds(t *testing.T) {
	_, s, rl := setUp(t)
	rules := func(*http.Request) []redisrl.Rule { return []redisrl.Rule{redisrl.Fixed(key, 1000, hour).Cost(100)} }
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reservation, ok := redisrl.ReservationOf(r)
		if !ok {
			w.WriteHeader(http.StatusNoContent)
			return
		}
		w.Header().Set("Content-Length", "2")
		fmt.Fprint(w, "ok")
		w.(http.Flusher).Flush()
		switch r.URL.Path {
		case "/cheap":
			reservation.Report(key, 7)
		case "/failed":
			reservation.Refund()
		}
	})
	post := serve(t, rl.RateLimit(rules, redisrl.RateLimitOptions{ReserveFor: hour})(handler))
	for _, step := range []struct {
		path string
		used int64
	}{{"/cheap", 7}, {"/failed", 7}, {"/silent", 107}} {
		equal(t, post(step.path, "").body, "ok")
		equal[any](t, s.field(key, "used"), step.used)
	}
	equal(t, serve(t, limitedBy(rl, redisrl.Slots("slot", 1, hour))(handler))("/", "").status, http.StatusNoContent)
}
