package redisrl

import (
	"bufio"
	"net"
	"net/http"
	"strconv"
)

// lastByteHolder keeps a response with a Content-Length from ending until its slots are free, or the
// client's next request could find them taken. Any other response ends only after its handler.
type lastByteHolder struct {
	http.ResponseWriter
	writtenBytes int64
	held         []byte
}

func (h *lastByteHolder) Write(part []byte) (int, error) {
	if h.held != nil && len(part) > 0 {
		return 0, http.ErrContentLength
	}
	h.writtenBytes += int64(len(part))
	if len(part) == 0 || h.Header().Get("Content-Length") != strconv.FormatInt(h.writtenBytes, 10) {
		return h.ResponseWriter.Write(part)
	}
	written, err := h.ResponseWriter.Write(part[:len(part)-1])
	if err != nil {
		return written, err
	}
	h.held = []byte{part[written]}
	return len(part), nil
}

func (h *lastByteHolder) finish() {
	if h.held != nil {
		// Nobody is left to tell if the client has gone.
		_, _ = h.ResponseWriter.Write(h.held)
	}
}

func (h *lastByteHolder) Unwrap() http.ResponseWriter { return h.ResponseWriter }

func (h *lastByteHolder) Flush() { _ = http.NewResponseController(h.ResponseWriter).Flush() }

func (h *lastByteHolder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(h.ResponseWriter).Hijack()
}
