package redisrl

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"
)

const (
	maxTokenBytes    = 255
	defaultBodyBytes = 8 << 20
)

// IdempotencyOptions are the settings of [Client.Idempotency]. The zero value has the defaults.
type IdempotencyOptions struct {
	TTL              time.Duration // How long a response is kept. The default is 1 day.
	Lease            time.Duration // How long a claim outlives a dead worker. The default is 30 s.
	Wait             time.Duration // How long a duplicate waits for the first, before it gets 409.
	Takeover         bool          // Run again after an attempt that panicked or died, and may have done the work.
	Methods          []string      // The default is POST, PUT, PATCH and DELETE.
	RetryStatuses    []int         // These responses free the key. The default is 429.
	Prefix           string        // It starts each key in Redis. The default is "idem:".
	MaxRequestBytes  int64         // A larger body gets 413. The default is 8 MiB.
	MaxResponseBytes int64         // A larger body is sent, and duplicates get 410. The default is 8 MiB.
	// Fingerprint gives what tells a retry from another request. The default is the query and the body.
	Fingerprint func(r *http.Request, body []byte) []byte
	// Required answers 400 to a request with one of the Methods that has no Idempotency-Key.
	Required bool
	// WriteRefusal writes each answer of the middleware's own. The default writes {"detail": "TEXT"}.
	WriteRefusal RefusalWriter
}

// Idempotency is middleware that runs a request with an Idempotency-Key once, and replays its response
// to duplicates. The function caller names who sent a request, so that nobody gets another's response.
// If it gives "", the request gets 400.
//
// The response is held back until it is stored. The handler's context does not end when the client
// goes away, but only at the request's deadline or if the claim is lost.
//
// A 503 keeps the claim as [KeepClaim] does, since [http.TimeoutHandler] sends it while the handler
// runs on. It frees the key only if it is in RetryStatuses, or if [Client.RateLimit] sent it.
func (c *Client) Idempotency(caller func(*http.Request) string, options IdempotencyOptions) func(http.Handler) http.Handler {
	options.TTL = cmp.Or(options.TTL, 24*time.Hour)
	options.Prefix = cmp.Or(options.Prefix, "idem:")
	options.MaxRequestBytes = cmp.Or(options.MaxRequestBytes, defaultBodyBytes)
	options.MaxResponseBytes = cmp.Or(options.MaxResponseBytes, defaultBodyBytes)
	options.WriteRefusal = options.WriteRefusal.orDefault()
	if options.Methods == nil {
		options.Methods = []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}
	}
	if options.RetryStatuses == nil {
		options.RetryStatuses = []int{http.StatusTooManyRequests}
	}
	return func(next http.Handler) http.Handler { return &idempotency{c, caller, options, next} }
}

type runKey struct{}

// runOf is nil for a request that has no claim.
func runOf(r *http.Request) *handlerRun {
	run, _ := r.Context().Value(runKey{}).(*handlerRun)
	return run
}

// ClaimOf gives the claim under which [Client.Idempotency] runs this request, and false if there is none.
// A handler that has done nothing can call its [IdemReply.Release], so that a retry runs.
func ClaimOf(r *http.Request) (IdemReply, bool) {
	if run := runOf(r); run != nil {
		return run.claim, true
	}
	return IdemReply{}, false
}

// KeepClaim tells [Client.Idempotency] that the outcome of this request is not known, as after a payment
// provider's timeout. Its response is sent but not stored, and its key is not freed.
func KeepClaim(r *http.Request) {
	if run := runOf(r); run != nil {
		run.keepsClaim.Store(true)
	}
}

type idempotency struct {
	client *Client
	caller func(*http.Request) string
	IdempotencyOptions
	next http.Handler
}

func (m *idempotency) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	lines := headerLines(r.Header, "Idempotency-Key")
	isGuarded := slices.ContainsFunc(m.Methods, func(method string) bool { return strings.EqualFold(method, r.Method) })
	if !isGuarded || len(lines) == 0 && !m.Required {
		m.next.ServeHTTP(w, r)
		return
	}
	if len(lines) == 0 {
		m.WriteRefusal(w, r, HTTPRefusal{Status: http.StatusBadRequest, Detail: "This request needs an Idempotency-Key."})
		return
	}
	// The header's standard form is in quotes, and most clients leave them out.
	token := strings.Trim(lines[0], `"`)
	isAnother := func(line string) bool { return strings.Trim(line, `"`) != token }
	if token == "" || len(token) > maxTokenBytes || slices.ContainsFunc(lines, isAnother) {
		m.WriteRefusal(w, r, HTTPRefusal{Status: http.StatusBadRequest, Detail: fmt.Sprintf("Idempotency-Key must be one value of 1 to %d bytes.", maxTokenBytes)})
		return
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, cmp.Or(r.Body, io.ReadCloser(http.NoBody)), m.MaxRequestBytes))
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		m.WriteRefusal(w, r, HTTPRefusal{Status: http.StatusRequestEntityTooLarge, Detail: fmt.Sprintf("The request's body must be at most %d bytes.", tooLarge.Limit)})
	} else if err != nil {
		m.WriteRefusal(w, r, HTTPRefusal{Status: http.StatusBadRequest, Detail: "The request's body is incomplete."})
	} else if err := m.serveOnce(w, r, token, body); err != nil {
		m.WriteRefusal(w, r, m.client.prepareFailure(w.Header(), r, err))
	}
}

func (m *idempotency) serveOnce(w http.ResponseWriter, r *http.Request, token string, body []byte) error {
	caller := m.caller(r)
	// All who have no name would get each other's responses.
	if caller == "" {
		m.WriteRefusal(w, r, HTTPRefusal{Status: http.StatusBadRequest, Detail: "An Idempotency-Key needs a known caller."})
		return nil
	}
	if !utf8.ValidString(caller) {
		return errors.New("redisrl: the caller must be UTF-8 text; give a hash in hex")
	}
	options := IdemOptions{Lease: m.Lease, Wait: m.Wait, Takeover: m.Takeover, Note: requestNote(token, r)}
	if m.Fingerprint != nil {
		options.Fingerprint = hashed(m.Fingerprint(r, body))
	} else {
		options.Fingerprint = fingerprintOf(r, body)
	}
	run := &handlerRun{middleware: m, request: r, body: body}
	run.recorder = recorder{client: w, outerHeader: w.Header().Clone(), mostBytes: m.MaxResponseBytes}
	ctx := context.WithoutCancel(r.Context())
	if deadline, ok := r.Context().Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	outcome, err := m.client.Once(ctx, requestKey(m.Prefix, caller, token, r), m.TTL, options, run.serve)
	switch {
	case run.recorder.held.status != 0:
		run.recorder.send()
		return nil
	case run.hasStarted && hasEnded(ctx):
		// The middleware that set the deadline answers for a handler that gave up.
		<-r.Context().Done()
		return nil
	case err != nil:
		return err
	}
	return m.replay(w, r, outcome.Result)
}

// handlerRun is the work of one claimed request.
type handlerRun struct {
	middleware *idempotency
	request    *http.Request
	body       []byte
	recorder   recorder
	claim      IdemReply
	hasStarted bool
	keepsClaim atomic.Bool
	// The limit middleware stands inside, and has answered in place of the handler.
	wasTurnedAway atomic.Bool
}

var errNotStored = errors.New("the response is not to be stored")

func (h *handlerRun) serve(ctx context.Context, claim IdemReply) (result []byte, err error) {
	h.claim = claim
	r := h.request.WithContext(context.WithValue(ctx, runKey{}, h))
	r.Body, h.hasStarted = io.NopCloser(bytes.NewReader(h.body)), true
	// A plain body suits every retry. Middleware outside keeps the original field.
	r.Header = r.Header.Clone()
	r.Header.Set("Accept-Encoding", "identity")
	defer func() {
		if !h.judge() {
			result, err = nil, errNotStored
		}
	}()
	serveCopy(h.middleware.next, &h.recorder, h.request, r)
	// A handler that was interrupted and wrote nothing has not answered 200.
	if h.recorder.held.status == 0 && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if h.recorder.WriteHeader(http.StatusOK); h.recorder.isPassing {
		return nil, nil
	}
	return h.recorder.toStore().encode(), nil
}

// judge says whether the response is to be stored. It releases a claim under which nothing was done.
func (h *handlerRun) judge() bool {
	status := h.recorder.held.status
	isUnavailable := status == http.StatusServiceUnavailable
	if h.keepsClaim.Load() {
		h.claim.hasDoneNothing.Store(false)
		return false
	}
	if slices.Contains(h.middleware.RetryStatuses, status) || isUnavailable && h.wasTurnedAway.Load() {
		h.claim.Release()
	}
	return !isUnavailable
}
