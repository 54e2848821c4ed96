package redisrl

import (
	"maps"
	"net/http"
	"slices"
	"time"
)

// recorder holds a response back until it is stored. One that is too large to store passes through.
// It has no Unwrap, since that would let a handler write past it.
type recorder struct {
	client http.ResponseWriter
	// This is what outer middleware had set before the handler ran.
	outerHeader http.Header
	held        response
	mostBytes   int64
	isPassing   bool
	// Some outer middleware guesses a type only if the handler wrote without calling WriteHeader.
	isStatusImplied bool
}

func (r *recorder) Header() http.Header { return r.client.Header() }

func (r *recorder) WriteHeader(status int) {
	switch {
	case r.held.status != 0:
	case isInterim(status):
		r.client.WriteHeader(status)
	case status >= http.StatusOK:
		r.held.status, r.held.header = status, r.Header().Clone()
	}
}

func (r *recorder) Write(part []byte) (int, error) {
	if r.held.status == 0 {
		r.WriteHeader(http.StatusOK)
		r.isStatusImplied = true
	}
	switch {
	case r.isPassing:
		return r.client.Write(part)
	case r.held.status == http.StatusNoContent, r.held.status == http.StatusNotModified:
		return 0, http.ErrBodyNotAllowed
	}
	r.held.body = append(r.held.body, part...)
	if int64(len(r.held.body)) > r.mostBytes {
		r.send()
	}
	return len(part), nil
}

// Flush is there for handlers that stream. It sends nothing that is still held back.
func (r *recorder) Flush() {
	if r.WriteHeader(http.StatusOK); r.isPassing {
		// The handler hears of a broken connection from its next write.
		_ = http.NewResponseController(r.client).Flush()
	}
}

func (r *recorder) SetReadDeadline(deadline time.Time) error {
	return http.NewResponseController(r.client).SetReadDeadline(deadline)
}

func (r *recorder) SetWriteDeadline(deadline time.Time) error {
	return http.NewResponseController(r.client).SetWriteDeadline(deadline)
}

func (r *recorder) EnableFullDuplex() error {
	return http.NewResponseController(r.client).EnableFullDuplex()
}

// CloseNotify never fires, since the handler goes on when its client leaves.
func (r *recorder) CloseNotify() <-chan bool { return nil }

// toStore is the response without what outer middleware will set again for a duplicate.
func (r *recorder) toStore() response {
	header := innerFields(r.held.header, r.outerHeader)
	for name, values := range r.held.header {
		outer := r.outerHeader[name]
		switch {
		case slices.Equal(values, outer), slices.Contains(limitFieldNames, name):
		case isCumulative(name):
			header[name] = addedLines(values, outer)
		default:
			header[name] = values
		}
	}
	// This is the type that net/http guesses, so that a library in another language replays the same.
	_, hasType := r.held.header["Content-Type"]
	if !hasType && len(r.held.body) > 0 && header.Get("Content-Encoding") == "" {
		header.Set("Content-Type", http.DetectContentType(r.held.body))
	}
	return response{r.held.status, header, r.held.body}
}

// send gives the client what is held, and lets all that follows pass.
func (r *recorder) send() {
	if r.isPassing || r.held.status == 0 {
		return
	}
	r.isPassing = true
	// What the handler set after its status can only be a trailer.
	header := r.Header()
	late := header.Clone()
	maps.DeleteFunc(late, func(name string, values []string) bool { return slices.Equal(values, r.held.header[name]) })
	clear(header)
	maps.Copy(header, r.held.header)
	if !r.isStatusImplied || len(r.held.body) == 0 {
		r.client.WriteHeader(r.held.status)
	}
	if len(r.held.body) > 0 {
		// If the client has gone, its retry gets the stored response.
		_, _ = r.client.Write(r.held.body)
	}
	maps.Copy(r.Header(), late)
}
