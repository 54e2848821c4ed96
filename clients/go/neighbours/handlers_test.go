package neighbours

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"redis-rl.invalid/redisrl/internal/testserver"
	"strings"
	"time"
)

const maxResponseBytes = 20_000

var text = strings.Repeat("tea ", 1000)

// exchange is a request and its handler. A handler reports what it saw in its response.
type exchange struct {
	contentType, body string
	handler           http.HandlerFunc
	// A duplicate does not get the same, since the response is not stored whole.
	isNotReplayed bool
}

func report(w http.ResponseWriter, seen ...any) {
	w.Header().Set("Content-Type", "text/plain")
	fmt.Fprintln(w, seen...)
}

var exchanges = map[string]exchange{
	"nothing":    {handler: func(http.ResponseWriter, *http.Request) {}},
	"no content": {handler: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }},
	"an error":   {handler: func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "declined", 402) }},
	"a redirect": {handler: func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/paid", 303) }},
	"a guessed type": {handler: func(w http.ResponseWriter, _ *http.Request) {
		io.WriteString(w, "<html>"+text)
	}},
	"the request": {contentType: "application/json", body: `{"cents": 999}`, handler: func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		_, hasDeadline := r.Context().Deadline()
		report(w, string(body), err, r.ContentLength, r.URL, r.Cookies(), hasDeadline, text)
	}},
	"a form": {contentType: "application/x-www-form-urlencoded", body: "cents=999", handler: func(w http.ResponseWriter, r *http.Request) {
		report(w, r.FormValue("cents"), r.FormValue("x"))
	}},
	"an upload": {
		contentType: "multipart/form-data; boundary=b",
		body:        "--b\r\nContent-Disposition: form-data; name=\"f\"; filename=\"a\"\r\n\r\n" + text + "\r\n--b--\r\n",
		handler: func(w http.ResponseWriter, r *http.Request) {
			if err := r.ParseMultipartForm(100); err != nil {
				panic(err)
			}
			file := must(r.MultipartForm.File["f"][0].Open())
			defer file.Close()
			report(w, sha256.Sum256(must(io.ReadAll(file))))
		},
	},
	"headers and cookies": {handler: func(w http.ResponseWriter, _ *http.Request) {
		seen := w.Header().Get("Cache-Control")
		http.SetCookie(w, &http.Cookie{Name: "paid", Value: "1"})
		w.Header().Add("Vary", "Cookie")
		w.Header().Add("Link", "</receipt>")
		w.Header().Set("Cache-Control", "private")
		w.Header().Set("Content-Type", "text/plain")
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintln(w, "saw", seen)
	}},
	"a removed header": {isNotReplayed: true, handler: func(w http.ResponseWriter, _ *http.Request) { w.Header().Del("Cache-Control") }},
	"deadlines": {handler: func(w http.ResponseWriter, _ *http.Request) {
		controller, deadline := http.NewResponseController(w), time.Now().Add(testserver.Patience)
		report(w, controller.SetReadDeadline(deadline), controller.SetWriteDeadline(deadline), controller.EnableFullDuplex())
	}},
	"a stream": {handler: func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		for range 3 {
			io.WriteString(w, text)
			http.NewResponseController(w).Flush()
		}
	}},
	"a file": {handler: func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "receipt.html", time.Time{}, strings.NewReader(text))
	}},
	"trailers": {isNotReplayed: true, handler: func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Trailer", "Sum")
		io.WriteString(w, text)
		w.Header().Set("Sum", "1")
		w.Header().Set(http.TrailerPrefix+"Rows", "2")
	}},
	"too large to store": {isNotReplayed: true, handler: func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		for line := range maxResponseBytes / 16 {
			fmt.Fprintf(w, "%x\n", sha256.Sum256(fmt.Append(nil, line)))
		}
	}},
	"a panic": {isNotReplayed: true, handler: func(w http.ResponseWriter, _ *http.Request) {
		http.SetCookie(w, &http.Cookie{Name: "tried", Value: "1"})
		panic("the work failed")
	}},
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
