package redisrl

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strconv"
)

// limitedWriter is what a handler behind [Client.RateLimit] writes to. It has each optional method of
// net/http's own writers, since frameworks look for those without Unwrap.
type limitedWriter struct {
	http.ResponseWriter
	// These were in the header when the handler started. They are nil once the header is final.
	ownFields      http.Header
	hasSentInterim bool

	// A response with a Content-Length must not end until it is settled, or the client's next
	// request could find its slots taken. Any other response ends only after its handler.
	holdsLastByte bool
	writtenBytes  int64
	lastByte      []byte
}

// chooseFields leaves one set of limit fields, although a proxy may have added those of its service.
func (w *limitedWriter) chooseFields(status int) {
	own, header := w.ownFields, w.Header()
	w.ownFields = nil
	// ReverseProxy clears the header after an interim response. Otherwise the handler meant to remove them.
	if own.Get(remainingField) == "" || header.Get(remainingField) == "" && !w.hasSentInterim {
		return
	}
	inner := innerFields(header, own)
	replaceFields(header, own)
	mergeFields(header, inner, status)
}

func (w *limitedWriter) WriteHeader(status int) {
	if isInterim(status) {
		w.hasSentInterim = true
	} else {
		w.chooseFields(status)
	}
	w.ResponseWriter.WriteHeader(status)
}

func isInterim(status int) bool {
	return status < http.StatusOK && status != http.StatusSwitchingProtocols
}

func (w *limitedWriter) Write(part []byte) (int, error) {
	w.chooseFields(http.StatusOK)
	if !w.holdsLastByte || len(part) == 0 {
		return w.ResponseWriter.Write(part)
	}
	if w.lastByte != nil {
		return 0, http.ErrContentLength
	}
	w.writtenBytes += int64(len(part))
	if w.Header().Get("Content-Length") != strconv.FormatInt(w.writtenBytes, 10) {
		return w.ResponseWriter.Write(part)
	}
	written, err := w.ResponseWriter.Write(part[:len(part)-1])
	if err != nil {
		return written, err
	}
	w.lastByte = []byte{part[written]}
	return len(part), nil
}

func (w *limitedWriter) finish() {
	w.chooseFields(http.StatusOK)
	if w.lastByte != nil {
		// Nobody is left to tell if the client has gone.
		_, _ = w.ResponseWriter.Write(w.lastByte)
	}
}

// ReadFrom lets net/http send a file without copying it.
func (w *limitedWriter) ReadFrom(source io.Reader) (int64, error) {
	if w.holdsLastByte {
		return io.Copy(struct{ io.Writer }{w}, source)
	}
	w.chooseFields(http.StatusOK)
	return io.Copy(w.ResponseWriter, source)
}

func (w *limitedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *limitedWriter) Flush() { _ = w.FlushError() }

func (w *limitedWriter) FlushError() error {
	w.chooseFields(http.StatusOK)
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *limitedWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

func (w *limitedWriter) Push(target string, options *http.PushOptions) error {
	if pusher, ok := w.ResponseWriter.(http.Pusher); ok {
		return pusher.Push(target, options)
	}
	return http.ErrNotSupported
}

func (w *limitedWriter) CloseNotify() <-chan bool {
	if notifier, ok := w.ResponseWriter.(http.CloseNotifier); ok {
		return notifier.CloseNotify()
	}
	return nil
}
