package redisrl

import (
	"net/http"
	"strings"
)

// serveCopy serves a copy of a request, and makes up for what the server and outer middleware then miss.
func serveCopy(next http.Handler, w http.ResponseWriter, original, copied *http.Request) {
	defer func() {
		// The server removes the uploaded files only of its own request.
		if copied.MultipartForm != nil && copied.MultipartForm != original.MultipartForm {
			_ = copied.MultipartForm.RemoveAll()
		}
		// Logs and traces name a request by the route that ServeMux wrote on it.
		if copied.Pattern != original.Pattern {
			original.Pattern = copied.Pattern
		}
	}()
	next.ServeHTTP(w, copied)
}

// headerLines finds a name in any case, since an adapter for serverless events may fill the map itself.
func headerLines(header http.Header, name string) (lines []string) {
	for found, values := range header {
		if strings.EqualFold(found, name) {
			lines = append(lines, values...)
		}
	}
	return lines
}
