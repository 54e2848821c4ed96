package redisrl

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
)

// What this file writes is the same in every language's library, to the byte.

const (
	responseVersion = 1
	highestStatus   = 999
	maxNoteBytes    = 1024
)

// target is the URL as it was sent, since http.StripPrefix changes r.URL.
func target(r *http.Request) *url.URL {
	if sent, err := url.ParseRequestURI(r.RequestURI); err == nil {
		return sent
	}
	return r.URL
}

func requestKey(prefix, caller, token string, r *http.Request) string {
	method := []rune(strings.ToUpper(r.Method))
	names := fmt.Appendf(nil, "[%s, %s, %s, %s]", asciiJSON([]rune(caller)), asciiJSON(method), asciiJSON([]rune(target(r).Path)), asciiJSON(fromLatin1(token)))
	return fmt.Sprintf("%s%x", prefix, sha256.Sum256(names))
}

// requestNote tells a person which request a key stands for. It leaves out the caller, which may be a secret.
func requestNote(token string, r *http.Request) string {
	start, end := strings.ToUpper(r.Method)+" ", " "+string(fromLatin1(token))
	return start + shortened(target(r).Path, max(maxNoteBytes-len(start)-len(end), 0)) + end
}

func asciiJSON(letters []rune) []byte {
	text := []byte{'"'}
	for _, letter := range letters {
		if index := strings.IndexRune("\"\\\b\t\n\f\r", letter); index >= 0 {
			text = append(text, '\\', `"\btnfr`[index])
		} else if letter >= ' ' && letter <= '~' {
			text = append(text, byte(letter))
		} else if letter <= 0xffff {
			text = fmt.Appendf(text, `\u%04x`, letter)
		} else {
			high, low := utf16.EncodeRune(letter)
			text = fmt.Appendf(text, `\u%04x\u%04x`, high, low)
		}
	}
	return append(text, '"')
}

func fromLatin1(text string) []rune {
	letters := make([]rune, len(text))
	for index := range letters {
		letters[index] = rune(text[index])
	}
	return letters
}

func toLatin1(text string) string {
	var raw []byte
	for _, letter := range text {
		raw = append(raw, byte(letter))
	}
	return string(raw)
}

func hashed(content []byte) string {
	hash := sha256.Sum256(content)
	return string(hash[:])
}

// mime.ParseMediaType refuses boundaries that clients send, such as one with "=" and no quotes.
var boundaryPattern = regexp.MustCompile(`(?i)^\s*multipart/.*?;\s*boundary\s*=\s*(?:"([^"]+)"|([^;\s"]+))`)

func fingerprintOf(r *http.Request, body []byte) string {
	query := hashed([]byte(target(r).RawQuery))
	found := boundaryPattern.FindStringSubmatch(r.Header.Get("Content-Type"))
	if found == nil {
		return query + hashed(body)
	}
	// Clients choose a new boundary for each try. A marker that no content can imitate takes its place.
	delimiter := "\r\n--" + found[1] + found[2]
	marked := append([]byte("\r\n"), bytes.ReplaceAll(body, []byte{0}, []byte{0, 1})...)
	marked = bytes.ReplaceAll(marked, []byte(delimiter+"\r\n"), []byte{0, 2})
	marked = bytes.ReplaceAll(marked, []byte(delimiter+"--"), []byte{0, 3})
	return query + hashed(marked) + "multipart"
}

type response struct {
	status int
	header http.Header
	body   []byte
}

func (r response) encode() []byte {
	var pairs [][]byte
	for _, name := range slices.Sorted(maps.Keys(r.header)) {
		if name == "Trailer" || strings.HasPrefix(name, http.TrailerPrefix) {
			continue
		}
		for _, value := range r.header[name] {
			pairs = append(pairs, fmt.Appendf(nil, "[%s, %s]", asciiJSON(fromLatin1(strings.ToLower(name))), asciiJSON(fromLatin1(value))))
		}
	}
	const form = `{"version": %d, "status": %d, "headers": [%s]}` + "\n%s"
	return fmt.Appendf(nil, form, responseVersion, r.status, bytes.Join(pairs, []byte(", ")), r.body)
}

// An operator may have committed any text, or nothing.
var errNotAResponse = errors.New("redisrl: the stored result is not a response")

var integerPattern = regexp.MustCompile(`^-?[0-9]+$`)

func decodeResponse(stored []byte) (response, error) {
	line, body, hasLine := bytes.Cut(stored, []byte("\n"))
	// A struct would also match these names in another case.
	var head map[string]json.RawMessage
	if !hasLine || json.Unmarshal(line, &head) != nil || !integerPattern.Match(head["version"]) {
		return response{}, errNotAResponse
	}
	if version := string(head["version"]); version != strconv.Itoa(responseVersion) {
		return response{}, fmt.Errorf("redisrl: the stored response has version %s, and this library reads only %d", version, responseVersion)
	}
	status, err := strconv.Atoi(string(head["status"]))
	if err != nil || status < http.StatusOK || status > highestStatus {
		return response{}, errNotAResponse
	}
	var pairs [][]*string
	if json.Unmarshal(head["headers"], &pairs) != nil || pairs == nil {
		return response{}, errNotAResponse
	}
	// An entry without values keeps net/http from guessing a type that the first response did not have.
	header := http.Header{"Content-Type": nil}
	for _, pair := range pairs {
		if len(pair) != 2 || slices.Contains(pair, nil) {
			return response{}, errNotAResponse
		}
		header.Add(toLatin1(*pair[0]), toLatin1(*pair[1]))
	}
	return response{status, header, body}, nil
}
