package redisrl

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// replay answers a duplicate with what was committed for the first request.
func (m *idempotency) replay(w http.ResponseWriter, r *http.Request, result []byte) error {
	stored, err := decodeResponse(result)
	if errors.Is(err, errNotAResponse) {
		m.WriteRefusal(w, r, HTTPRefusal{Status: http.StatusGone, Detail: "This request has been carried out, but its response was not kept."})
		return nil
	}
	if err != nil {
		return err
	}
	var body io.Reader = bytes.NewReader(stored.body)
	codings, accepted := listItems(stored.header["Content-Encoding"]), listItems(headerLines(r.Header, "Accept-Encoding"))
	if slices.ContainsFunc(codings, func(coding string) bool { return !accepts(accepted, coding) }) {
		// The body is decoded twice, since it may be a thousand times larger than what was stored.
		sizeBytes, err := decodedSize(stored.body, codings)
		if err == nil {
			body, err = decoded(stored.body, codings)
		}
		if err != nil {
			m.WriteRefusal(w, r, HTTPRefusal{Status: http.StatusNotAcceptable, Detail: "This request has been carried out, but its response is in a coding that this request does not accept."})
			return nil
		}
		stored.header.Del("Content-Encoding")
		stored.header.Set("Content-Length", strconv.FormatInt(sizeBytes, 10))
	}
	stored.header.Set("Idempotent-Replayed", "true")
	addStoredHeader(w.Header(), stored)
	w.WriteHeader(stored.status)
	// If the client has gone, its next retry gets the same.
	_, _ = io.Copy(w, body)
	return nil
}

// addStoredHeader keeps what outer middleware has set for this request.
func addStoredHeader(header http.Header, stored response) {
	fields := http.Header{}
	for name, values := range stored.header {
		switch {
		case slices.Contains(limitFieldNames, name) && stored.header.Get(remainingField) != "":
			fields[name] = values
		case len(values) == 0, isCumulative(name):
			header[name] = append(header[name], values...)
		default:
			header[name] = values
		}
	}
	mergeFields(header, fields, stored.status)
}

// isCumulative says whether stored lines go beside those of outer middleware, and not in their place.
func isCumulative(name string) bool { return name == "Set-Cookie" || name == "Vary" }

// listItems splits a header's lines at their commas, and gives each coding under its one name.
func listItems(lines []string) (items []string) {
	for item := range strings.SplitSeq(strings.ToLower(strings.Join(lines, ",")), ",") {
		if item = strings.Join(strings.Fields(item), ""); item != "" {
			items = append(items, strings.Replace(item, "x-gzip", "gzip", 1))
		}
	}
	return items
}

func accepts(accepted []string, coding string) bool {
	if coding == "identity" {
		return true
	}
	acceptsAny := false
	for _, item := range accepted {
		name, weight, _ := strings.Cut(item, ";q=")
		quality, err := strconv.ParseFloat(weight, 64)
		isWanted := err != nil || quality > 0
		if name == coding {
			return isWanted
		}
		if name == "*" {
			acceptsAny = isWanted
		}
	}
	return acceptsAny
}

func decodedSize(body []byte, codings []string) (int64, error) {
	reader, err := decoded(body, codings)
	if err != nil {
		return 0, err
	}
	return io.Copy(io.Discard, reader)
}

func decoded(body []byte, codings []string) (reader io.Reader, err error) {
	reader = bytes.NewReader(body)
	if len(body) == 0 {
		return reader, nil
	}
	for _, coding := range slices.Backward(codings) {
		switch coding {
		case "identity":
		case "gzip":
			reader, err = gzip.NewReader(reader)
		case "deflate":
			reader = inflated(reader)
		default:
			err = fmt.Errorf("the standard library cannot decode %q", coding)
		}
		if err != nil {
			return nil, err
		}
	}
	return reader, nil
}

// inflated also reads a stream without zlib's header, which is what chi and gorilla send as deflate.
func inflated(source io.Reader) io.Reader {
	var start bytes.Buffer
	_, err := zlib.NewReader(io.TeeReader(io.LimitReader(source, 2), &start))
	whole := io.MultiReader(&start, source)
	if err != nil {
		return flate.NewReader(whole)
	}
	// This header has just been accepted.
	reader, _ := zlib.NewReader(whole)
	return reader
}
