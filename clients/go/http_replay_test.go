package redisrl_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"redis-rl.invalid/redisrl"
)

// retryAfterCommit gives what a retry gets once this result has been committed for its key.
func retryAfterCommit(s *server, rl *redisrl.Client, result string, acceptEncoding ...string) answer {
	s.run("DEL", payKey)
	s.run("RL.IDEM", payKey, "1h", "OWNER", "o", "FINGERPRINT", fmt.Sprintf("%s%[1]s", sha256.Sum256(nil)))
	s.run("RL.COMMIT", payKey, "o", "RESULT", result)
	request, response := httptest.NewRequest(http.MethodPost, "/pay", nil), httptest.NewRecorder()
	request.Header = http.Header{"Idempotency-Key": {"t1"}, "Accept-Encoding": acceptEncoding}
	rl.Idempotency(ann, redisrl.IdempotencyOptions{})(nil).ServeHTTP(response, request)
	return answer{response.Code, response.Header(), response.Body.String()}
}

func TestAResultThatIsNoResponseWasNotKept(t *testing.T) {
	_, s, rl := setUp(t)
	const sound = `{"version": 1, "status": 201, "headers": [["a", "b"]]}` + "\n"
	changed := func(from, to string) string { return strings.Replace(sound, from, to, 1) }
	for status, results := range map[int][]string{
		201: {sound},
		500: {changed("1,", "2,"), `{"version": 0}` + "\n", `{"version": 99999999999999999999, "status": "new"}` + "\n"},
		410: {
			"charged", "charged\n", "", "\n", "null\n", "[1]\n", "{}\n", "\xff\n", changed("\n", ""),
			changed("1,", `"1",`), changed("1,", "1.5,"), changed("1,", "true,"), changed("version", "Version"),
			changed("201", "0"), changed("201", "103"), changed("201", "1000"), changed("201", `"201"`),
			changed(`[["a", "b"]]`, "null"), changed(`, "b"`, ""), changed(`"b"`, "null"), changed(`"b"`, "7"),
		},
	} {
		for _, result := range results {
			equal(t, []any{result, retryAfterCommit(s, rl, result).status}, []any{result, status})
		}
	}
}

func TestAStoredCodingIsReplayedUnchanged(t *testing.T) {
	_, s, rl := setUp(t)
	got := retryAfterCommit(s, rl, `{"version": 1, "status": 201, "headers": [["content-encoding", "br"]]}`+"\nopaque", "gzip")
	equal(t, []string{got.fields("Content-Encoding"), got.body}, []string{"201 | br", "opaque"})
}

func TestOnlyTheHandlerIsAskedForAPlainBody(t *testing.T) {
	_, _, rl := setUp(t)
	request, response := httptest.NewRequest(http.MethodPost, "/pay", nil), httptest.NewRecorder()
	request.Header = http.Header{"Idempotency-Key": {"t1"}, "Accept-Encoding": {"gzip"}}
	rl.Idempotency(ann, redisrl.IdempotencyOptions{})(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		io.WriteString(w, r.Header.Get("Accept-Encoding"))
	})).ServeHTTP(response, request)
	equal(t, []string{response.Body.String(), request.Header.Get("Accept-Encoding")}, []string{"identity", "gzip"})
}
