package redisrl

import (
	"net/http"
	"slices"
	"strings"
)

// recorder holds a response back until it is stored. One that is too large to store passes through.
type recorder struct {
	client    http.ResponseWriter
	header    http.Header
	held      response
	mostBytes int64
	isPassing bool
}

func (r *recorder) Header() http.Header { return r.header }

func (r *recorder) WriteHeader(status int) {
	if r.held.status == 0 && status >= http.StatusOK {
		r.held.status, r.held.header = status, r.header.Clone()
	}
}

func (r *recorder) Write(part []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	switch {
	case r.isPassing:
		return r.client.Write(part)
	case r.held.status == http.StatusNoContent, r.held.status == http.StatusNotModified:
		return 0, http.ErrBodyNotAllowed
	case int64(len(r.held.body)+len(part)) > r.mostBytes:
		r.isPassing = true
		r.held.send(r.client)
		return r.client.Write(part)
	}
	r.held.body = append(r.held.body, part...)
	return len(part), nil
}

// Flush is there for handlers that stream. It sends nothing that is still held back.
func (r *recorder) Flush() {
	if r.WriteHeader(http.StatusOK); r.isPassing {
		// The handler hears of a broken connection from its next write.
		_ = http.NewResponseController(r.client).Flush()
	}
}

// complete adds what net/http would, so that a library in another language replays the same.
func (r *recorder) complete() {
	r.WriteHeader(http.StatusOK)
	_, hasType := r.held.header["Content-Type"]
	hasType = hasType || r.client.Header().Get("Content-Type") != ""
	if !hasType && len(r.held.body) > 0 && r.held.header.Get("Content-Encoding") == "" {
		r.held.header.Set("Content-Type", http.DetectContentType(r.held.body))
	}
}

func (r *recorder) send() {
	if !r.isPassing {
		r.held.send(r.client)
	}
	// What the handler set after its status can only be a trailer.
	for name, values := range r.header {
		if _, wasSent := r.held.header[name]; !wasSent {
			r.client.Header()[name] = values
		}
	}
}

// send adds the response to what outer middleware has set.
func (r response) send(w http.ResponseWriter) {
	fields := http.Header{}
	for name, values := range r.header {
		switch {
		case slices.Contains(limitFieldNames, name) && r.header.Get(remainingField) != "":
			fields[name] = values
		case len(values) == 0, strings.EqualFold(name, "Set-Cookie"), strings.EqualFold(name, "Vary"):
			w.Header()[name] = append(w.Header()[name], values...)
		default:
			w.Header()[name] = values
		}
	}
	if r.status == http.StatusTooManyRequests {
		replaceFields(w.Header(), fields)
	} else {
		keepStrictest(w.Header(), fields)
	}
	w.WriteHeader(r.status)
	// If the client has gone, its retry gets the stored response.
	_, _ = w.Write(r.body)
}
