package redisrl

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// HTTPRefusal is an answer that the middleware gives in place of the handler.
type HTTPRefusal struct {
	Status int    // The HTTP status that the middleware would send.
	Detail string // Its text, which is safe to show to the client.
	// Err is a [RefusedError], an outage or another failure. It is nil if the request itself is wrong,
	// or a duplicate's response cannot be replayed.
	Err error
}

// RefusalWriter writes the whole response to a refusal, in an API's own format.
// Retry-After and the limit fields are already in the header.
type RefusalWriter func(w http.ResponseWriter, r *http.Request, refusal HTTPRefusal)

func (write RefusalWriter) orDefault() RefusalWriter {
	if write != nil {
		return write
	}
	return func(w http.ResponseWriter, _ *http.Request, refusal HTTPRefusal) { writeDetail(w, refusal) }
}

// WriteError answers a [RefusedError] with 429, 409 or 422, and [ErrUnavailable] with 503.
// For any other error it writes nothing, and is false.
func WriteError(w http.ResponseWriter, err error) bool {
	if refusal, ok := errors.AsType[*RefusedError](err); ok {
		writeDetail(w, prepareRefusal(w.Header(), refusal, false))
		return true
	}
	if errors.Is(err, ErrUnavailable) {
		writeDetail(w, HTTPRefusal{http.StatusServiceUnavailable, unavailableDetail, err})
		return true
	}
	return false
}

const unavailableDetail = "The service cannot take this request now."

var requestDetails = map[Status]string{
	StatusBusy:     "A request with this Idempotency-Key is in progress.",
	StatusUnknown:  "A request with this Idempotency-Key was interrupted, and its outcome is not known.",
	StatusMismatch: "This Idempotency-Key was used with another request.",
}

// prepareRefusal sets Retry-After and the limit fields, and gives the rest of the answer.
func prepareRefusal(header http.Header, refusal *RefusedError, withDraftFields bool) HTTPRefusal {
	status, detail, wait := http.StatusConflict, string(refusal.Status), refusal.RetryAfter
	// A holder renews its lease and may leave at any moment, so what is left of the lease says little.
	if refusal.Status == StatusBusy {
		wait = time.Second
	}
	switch reply := refusal.Reply.(type) {
	case LimitReply:
		status, detail = http.StatusTooManyRequests, "Too many requests."
		if refusal.rules != nil {
			var fields http.Header
			fields, wait = limitFields(refusal.rules, reply, withDraftFields)
			replaceFields(header, fields)
		}
	case LockReply:
		status = http.StatusTooManyRequests
	case IdemReply:
		if detail = requestDetails[refusal.Status]; refusal.Status == StatusMismatch {
			status = http.StatusUnprocessableEntity
		}
	}
	if wait > 0 {
		header.Set("Retry-After", count(seconds(wait)))
	}
	return HTTPRefusal{status, detail, refusal}
}

// prepareFailure is for the middleware, which has no caller to give an error to.
func (c *Client) prepareFailure(header http.Header, r *http.Request, err error) HTTPRefusal {
	if refusal, ok := errors.AsType[*RefusedError](err); ok {
		return prepareRefusal(header, refusal, false)
	}
	if errors.Is(err, ErrUnavailable) || errors.Is(err, ErrLeaseLost) || hasEnded(r.Context()) {
		return HTTPRefusal{http.StatusServiceUnavailable, unavailableDetail, err}
	}
	c.options.Logger.Error("redisrl: a request failed", "path", r.URL.Path, "error", err)
	return HTTPRefusal{http.StatusInternalServerError, "Internal server error.", err}
}

func writeDetail(w http.ResponseWriter, refusal HTTPRefusal) {
	body := fmt.Sprintf(`{"detail": %s}`, asciiJSON([]rune(refusal.Detail)))
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(refusal.Status)
	fmt.Fprint(w, body)
}

// seconds rounds up.
func seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }
