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
	NoTakeover       bool          // After a worker's death, answer 409 and do not run again.
	Methods          []string      // The default is POST, PUT, PATCH and DELETE.
	RetryStatuses    []int         // These responses free the key. The default is 429 and 503.
	Prefix           string        // It starts each key in Redis. The default is "idem:".
	MaxRequestBytes  int64         // A larger body gets 413. The default is 8 MiB.
	MaxResponseBytes int64         // A larger body is sent, and duplicates get 410. The default is 8 MiB.
	// Fingerprint gives what tells a retry from another request. The default is the query and the body.
	Fingerprint func(r *http.Request, body []byte) []byte
}

// Idempotency is middleware that runs a request with an Idempotency-Key once, and replays its response
// to duplicates. The function caller names who sent a request, so that nobody gets another's response.
//
// The response is held back until it is stored. The handler's context does not end when the client
// goes away, but only if the claim is lost.
func (c *Client) Idempotency(caller func(*http.Request) string, options IdempotencyOptions) func(http.Handler) http.Handler {
	options.TTL = cmp.Or(options.TTL, 24*time.Hour)
	options.Prefix = cmp.Or(options.Prefix, "idem:")
	options.MaxRequestBytes = cmp.Or(options.MaxRequestBytes, defaultBodyBytes)
	options.MaxResponseBytes = cmp.Or(options.MaxResponseBytes, defaultBodyBytes)
	if options.Methods == nil {
		options.Methods = []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}
	}
	if options.RetryStatuses == nil {
		options.RetryStatuses = []int{http.StatusTooManyRequests, http.StatusServiceUnavailable}
	}
	return func(next http.Handler) http.Handler { return &idempotency{c, caller, options, next} }
}

type keepsClaimKey struct{}

// KeepClaim tells [Client.Idempotency] that the outcome of this request is not known, as after a payment
// provider's timeout. Its response is sent but not stored, and its key is not freed.
func KeepClaim(r *http.Request) {
	if keepsClaim, ok := r.Context().Value(keepsClaimKey{}).(*atomic.Bool); ok {
		keepsClaim.Store(true)
	}
}

type idempotency struct {
	client *Client
	caller func(*http.Request) string
	IdempotencyOptions
	next http.Handler
}

func (m *idempotency) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	lines := r.Header.Values("Idempotency-Key")
	isGuarded := slices.ContainsFunc(m.Methods, func(method string) bool { return strings.EqualFold(method, r.Method) })
	if len(lines) == 0 || !isGuarded {
		m.next.ServeHTTP(w, r)
		return
	}
	// The header's standard form is in quotes, and most clients leave them out.
	token := strings.Trim(lines[0], `"`)
	isAnother := func(line string) bool { return strings.Trim(line, `"`) != token }
	if token == "" || len(token) > maxTokenBytes || slices.ContainsFunc(lines, isAnother) {
		writeDetail(w, http.StatusBadRequest, fmt.Sprintf("Idempotency-Key must be one value of 1 to %d bytes.", maxTokenBytes))
		return
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, cmp.Or(r.Body, io.ReadCloser(http.NoBody)), m.MaxRequestBytes))
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		writeDetail(w, http.StatusRequestEntityTooLarge, fmt.Sprintf("The request's body must be at most %d bytes.", tooLarge.Limit))
	} else if err != nil {
		writeDetail(w, http.StatusBadRequest, "The request's body is incomplete.")
	} else if err := m.serveOnce(w, r, requestKey(m.Prefix, m.caller(r), token, r), body); err != nil {
		m.client.writeFailure(w, r, err)
	}
}

func (m *idempotency) serveOnce(w http.ResponseWriter, r *http.Request, key string, body []byte) (err error) {
	var candidates []string
	if m.Fingerprint != nil {
		candidates = []string{hashed(m.Fingerprint(r, body))}
	} else {
		candidates = fingerprints(r, body)
	}
	run := &handlerRun{middleware: m, request: r, body: body}
	run.recorder = recorder{client: w, header: http.Header{}, mostBytes: m.MaxResponseBytes}
	var outcome Outcome
	for _, fingerprint := range candidates {
		options := IdemOptions{Fingerprint: fingerprint, Lease: m.Lease, Wait: m.Wait, NoTakeover: m.NoTakeover}
		outcome, err = m.client.Once(context.WithoutCancel(r.Context()), key, m.TTL, options, run.serve)
		if refusal, ok := errors.AsType[*RefusedError](err); !ok || refusal.Status != StatusMismatch {
			break
		}
	}
	switch {
	case run.latePanic != nil:
		panic(run.latePanic)
	case run.hasStarted:
		run.recorder.send()
	case err != nil:
		return err
	case outcome.Result == nil:
		writeDetail(w, http.StatusGone, "This request has been carried out, but its response was not kept.")
	default:
		stored, err := decodeResponse(outcome.Result)
		if err != nil {
			return err
		}
		stored.header.Set("Idempotent-Replayed", "true")
		stored.send(w)
	}
	return nil
}

// handlerRun is the work of one claimed request.
type handlerRun struct {
	middleware *idempotency
	request    *http.Request
	body       []byte
	recorder   recorder
	hasStarted bool
	keepsClaim atomic.Bool
	// After a part of the response has gone out, a panic must not free the key.
	latePanic any
}

var errNothingDone = errors.New("the response asks for a retry")

func (h *handlerRun) serve(ctx context.Context, _ IdemReply) (result []byte, err error) {
	r := h.request.WithContext(context.WithValue(ctx, keepsClaimKey{}, &h.keepsClaim))
	r.Body, h.hasStarted = io.NopCloser(bytes.NewReader(h.body)), true
	defer func() {
		// The server cleans up only after its own copy of the request.
		if r.MultipartForm != nil {
			_ = r.MultipartForm.RemoveAll()
		}
		if h.recorder.isPassing || h.keepsClaim.Load() {
			h.latePanic = recover()
		}
		if h.keepsClaim.Load() {
			result, err = nil, ErrOutcomeUnknown
		} else if slices.Contains(h.middleware.RetryStatuses, h.recorder.held.status) {
			result, err = nil, errNothingDone
		}
	}()
	h.middleware.next.ServeHTTP(&h.recorder, r)
	if h.recorder.complete(); h.recorder.isPassing {
		return nil, nil
	}
	return h.recorder.held.encode(), nil
}
