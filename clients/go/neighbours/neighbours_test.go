// Package neighbours tests that requests and responses are the same with and without the library's
// middleware, whichever common middleware stands beside it.
package neighbours

import (
	"compress/gzip"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	chi "github.com/go-chi/chi/v5/middleware"
	gorilla "github.com/gorilla/handlers"
	"redis-rl.invalid/redisrl"
	"redis-rl.invalid/redisrl/internal/testserver"
)

type middleware = func(http.Handler) http.Handler

var quiet = log.New(io.Discard, "", 0)

func unchanged(next http.Handler) http.Handler { return next }

func startSite(t *testing.T, handler http.Handler) *httptest.Server {
	site := httptest.NewUnstartedServer(handler)
	site.Config.ErrorLog = quiet
	// After a panic on a connection that it has used before, Go's client sends the request again.
	site.Config.SetKeepAlivesEnabled(false)
	site.Start()
	site.Client().CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	t.Cleanup(site.Close)
	return site
}

func neighbours(t *testing.T) map[string]middleware {
	return map[string]middleware{
		"none":                 unchanged,
		"http.TimeoutHandler":  func(next http.Handler) http.Handler { return http.TimeoutHandler(next, testserver.Patience, "") },
		"http.MaxBytesHandler": func(next http.Handler) http.Handler { return http.MaxBytesHandler(next, 1<<20) },
		"http.StripPrefix":     func(next http.Handler) http.Handler { return http.StripPrefix("/v1", next) },
		"ReverseProxy": func(next http.Handler) http.Handler {
			proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(startSite(t, next).URL)))
			proxy.ErrorLog = quiet
			return proxy
		},
		"chi.Compress":    chi.Compress(5),
		"chi.Timeout":     chi.Timeout(testserver.Patience),
		"chi.NoCache":     chi.NoCache,
		"chi.RequestID":   chi.RequestID,
		"chi.Logger":      chi.RequestLogger(&chi.DefaultLogFormatter{Logger: quiet}),
		"gorilla.Gzip":    gorilla.CompressHandler,
		"gorilla.CORS":    gorilla.CORS(gorilla.AllowedOrigins([]string{"https://a.invalid", "https://b.invalid"})),
		"gorilla.Logging": func(next http.Handler) http.Handler { return gorilla.LoggingHandler(io.Discard, next) },
		"gorilla.Recover": gorilla.RecoveryHandler(gorilla.RecoveryLogger(quiet)),
		"a session": func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				http.SetCookie(w, &http.Cookie{Name: "session", Value: "1"})
				w.Header().Add("Link", "</style>")
				next.ServeHTTP(w, r)
			})
		},
	}
}

func ours(rl *redisrl.Client) map[string]middleware {
	limitedBy := func(rule redisrl.Rule) middleware {
		return rl.RateLimit(func(*http.Request) []redisrl.Rule { return []redisrl.Rule{rule} }, redisrl.RateLimitOptions{})
	}
	limited := limitedBy(redisrl.Fixed("rate", 1<<40, time.Hour))
	idempotent := rl.Idempotency(func(*http.Request) string { return "ann" }, redisrl.IdempotencyOptions{MaxResponseBytes: maxResponseBytes})
	return map[string]middleware{
		"a limit":           limited,
		"a slot":            limitedBy(redisrl.Slots("slot", 100, time.Hour)),
		"a key":             idempotent,
		"a limit and a key": func(next http.Handler) http.Handler { return limited(idempotent(next)) },
	}
}

// post describes all that the client sees, but for our own fields and how the body was framed.
func post(site *httptest.Server, name, token, coding string) (seen string, isReplay bool) {
	request := must(http.NewRequest(http.MethodPost, site.URL+"/v1/pay?x=1", strings.NewReader(exchanges[name].body)))
	request.Header = http.Header{
		"Exchange": {name}, "Idempotency-Key": {token}, "Content-Type": {exchanges[name].contentType},
		"Accept-Encoding": {coding}, "Cookie": {"a=1"}, "Origin": {"https://a.invalid"},
	}
	response, err := site.Client().Do(request)
	if err != nil {
		return "a broken connection", false
	}
	defer response.Body.Close()
	var reader io.Reader = response.Body
	if response.Header.Get("Content-Encoding") == "gzip" {
		if reader, err = gzip.NewReader(reader); err != nil {
			reader = strings.NewReader(err.Error())
		}
	}
	body, err := io.ReadAll(reader)
	isReplay = response.Header.Get("Idempotent-Replayed") == "true"
	for _, name := range []string{"Date", "Content-Length", "Idempotent-Replayed", "X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset"} {
		response.Header.Del(name)
	}
	return fmt.Sprintln(response.StatusCode, response.Header, response.Trailer, err, string(body)), isReplay
}

var dispatch = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { exchanges[r.Header.Get("Exchange")].handler(w, r) })

func TestOurMiddlewareChangesNothing(t *testing.T) {
	rl := testserver.Client(t)
	// Some neighbours copy the request, and so leave uploads on the disk by themselves.
	t.Setenv("TMPDIR", t.TempDir())
	for neighbourName, neighbour := range neighbours(t) {
		plain := startSite(t, neighbour(dispatch))
		for ourName, our := range ours(rl) {
			for side, handler := range map[string]http.Handler{"outside": neighbour(our(dispatch)), "inside": our(neighbour(dispatch))} {
				site := startSite(t, handler)
				for name, exchange := range exchanges {
					token, codingSeen := rand.Text(), "gzip"
					if strings.Contains(ourName, "a key") && side == "inside" {
						codingSeen = "identity"
					}
					want, _ := post(plain, name, "unused", codingSeen)
					check := func(what string, wantsReplay bool) {
						if got, isReplay := post(site, name, token, "gzip"); got != want || isReplay != wantsReplay {
							t.Errorf("%s of %q, with %s and %s %s (replay: %t):\n got %.400s\nwant %.400s", what, name, ourName, neighbourName, side, isReplay, got, want)
						}
					}
					check("the response", false)
					// A replay names the type that was guessed, and chi compresses only a type that is named.
					isCompressedLater := name == "a guessed type" && neighbourName == "chi.Compress" && side == "outside"
					if strings.Contains(ourName, "a key") && !exchange.isNotReplayed && !isCompressedLater {
						check("the replay", true)
					}
				}
			}
		}
	}
}

func TestUploadsAreRemoved(t *testing.T) {
	rl, spill := testserver.Client(t), t.TempDir()
	t.Setenv("TMPDIR", spill)
	for name, our := range ours(rl) {
		if seen, _ := post(startSite(t, our(dispatch)), "an upload", rand.Text(), "gzip"); !strings.HasPrefix(seen, "200") {
			t.Fatal(seen)
		}
		testserver.Eventually(t, "no file is left with "+name, func() bool { return len(must(os.ReadDir(spill))) == 0 })
	}
}

func TestOuterMiddlewareSeesTheRoute(t *testing.T) {
	routes := http.NewServeMux()
	routes.HandleFunc("POST /pay/{id}", func(http.ResponseWriter, *http.Request) {})
	for name, our := range ours(testserver.Client(t)) {
		request := httptest.NewRequest(http.MethodPost, "/pay/1", nil)
		request.Header.Set("Idempotency-Key", name)
		if our(routes).ServeHTTP(httptest.NewRecorder(), request); request.Pattern != "POST /pay/{id}" {
			t.Errorf("with %s the route is %q", name, request.Pattern)
		}
	}
}

func TestALimitedHandlerCanTakeOverItsConnection(t *testing.T) {
	all := ours(testserver.Client(t))
	for _, name := range []string{"a limit", "a slot"} {
		site := startSite(t, all[name](http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			connection, _, err := w.(http.Hijacker).Hijack()
			defer must(connection, err).Close()
			io.WriteString(connection, "HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n")
		})))
		if seen, _ := post(site, "nothing", "", "gzip"); !strings.HasPrefix(seen, "202") {
			t.Errorf("with %s the client got %s", name, seen)
		}
	}
}
