package redisrl

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// WriteError answers a [RefusedError] with 429, 409 or 422, and [ErrUnavailable] with 503.
// For any other error it writes nothing, and is false.
func WriteError(w http.ResponseWriter, err error) bool {
	if refusal, ok := errors.AsType[*RefusedError](err); ok {
		writeRefusal(w, refusal, false)
		return true
	}
	if errors.Is(err, ErrUnavailable) {
		writeDetail(w, http.StatusServiceUnavailable, unavailableDetail)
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

func writeRefusal(w http.ResponseWriter, refusal *RefusedError, withDraftFields bool) {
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
			replaceFields(w.Header(), fields)
		}
	case LockReply:
		status = http.StatusTooManyRequests
	case IdemReply:
		if detail = requestDetails[refusal.Status]; refusal.Status == StatusMismatch {
			status = http.StatusUnprocessableEntity
		}
	}
	if wait > 0 {
		w.Header().Set("Retry-After", count(seconds(wait)))
	}
	writeDetail(w, status, detail)
}

// writeFailure is for the middleware, which has no caller to give an error to.
func (c *Client) writeFailure(w http.ResponseWriter, r *http.Request, err error) {
	switch {
	case WriteError(w, err):
	case errors.Is(err, ErrLeaseLost), hasEnded(r.Context()):
		writeDetail(w, http.StatusServiceUnavailable, unavailableDetail)
	default:
		c.options.Logger.Error("redisrl: a request failed", "path", r.URL.Path, "error", err)
		writeDetail(w, http.StatusInternalServerError, "Internal server error.")
	}
}

func writeDetail(w http.ResponseWriter, status int, detail string) {
	body := fmt.Sprintf(`{"detail": %s}`, asciiJSON([]rune(detail)))
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	fmt.Fprint(w, body)
}

// seconds rounds up.
func seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }
