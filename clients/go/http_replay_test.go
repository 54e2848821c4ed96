package redisrl_test

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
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

func TestAReplayIsInACodingThatTheRetryAccepts(t *testing.T) {
	_, s, rl := setUp(t)
	text := strings.Repeat("tea ", 1000)
	var packed bytes.Buffer
	pack := func(packer io.WriteCloser, content string) string {
		defer packed.Reset()
		must(io.WriteString(packer, content))
		noError(t, packer.Close())
		return packed.String()
	}
	gzipped, deflated := pack(gzip.NewWriter(&packed), text), pack(zlib.NewWriter(&packed), text)
	for _, c := range []struct {
		coding, body string
		accepted     []string
		want         string
	}{
		{"gzip", gzipped, []string{"br, GZIP;q=0.5"}, "as stored"},
		{"gzip", gzipped, []string{"br", "x-gzip"}, "as stored"},
		{"gzip", gzipped, []string{"*"}, "as stored"},
		{"gzip", gzipped, []string{"*;q=0, gzip"}, "as stored"},
		{"br", "opaque", []string{"br"}, "as stored"},
		{"identity", text, nil, "as stored"},
		{"gzip", gzipped, nil, "decoded"},
		{"gzip", gzipped, []string{""}, "decoded"},
		{"gzip", gzipped, []string{"identity"}, "decoded"},
		{"gzip", gzipped, []string{"*, gzip ; q=0.0"}, "decoded"},
		{"gzip", gzipped, []string{"*;q=0"}, "decoded"},
		{"deflate", deflated, []string{"gzip"}, "decoded"},
		{"deflate", pack(must(flate.NewWriter(&packed, 1)), text), nil, "decoded"},
		{"deflate, gzip", pack(gzip.NewWriter(&packed), deflated), []string{"gzip"}, "decoded"},
		{"br", "opaque", []string{"gzip"}, "refused"},
		{"gzip", gzipped[:len(gzipped)-1], nil, "refused"},
	} {
		const form = `{"version": 1, "status": 201, "headers": [["content-encoding", %q], ["content-length", "%d"]]}` + "\n%s"
		got := retryAfterCommit(s, rl, fmt.Sprintf(form, c.coding, len(c.body), c.body), c.accepted...)
		const refusal = `{"detail": "This request has been carried out, but its response is in a coding that this request does not accept."}`
		want := map[string][]string{
			"as stored": {fmt.Sprint("201 | ", c.coding, " | ", len(c.body)), c.body},
			"decoded":   {"201 |  | 4000", text},
			"refused":   {fmt.Sprint("406 |  | ", len(refusal)), refusal},
		}
		equal(t, []string{got.fields("Content-Encoding", "Content-Length"), got.body}, want[c.want])
	}
}
