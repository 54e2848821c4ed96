package redisrl

import (
	"errors"
	"net/http"
	"slices"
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
	stored.header.Set("Idempotent-Replayed", "true")
	addStoredHeader(w.Header(), stored)
	w.WriteHeader(stored.status)
	// If the client has gone, its next retry gets the same.
	_, _ = w.Write(stored.body)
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
