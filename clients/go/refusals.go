package redisrl

import (
	"crypto/sha256"
	"slices"
	"strconv"
	"sync"
	"time"
)

const (
	longestRemembered = time.Second
	mostRemembered    = 10_000
)

// rulesHash has a fixed size, since a remote caller may choose long keys.
type rulesHash [sha256.Size]byte

type refusal struct {
	reply LimitReply
	at    time.Time
}

// refusalMemory repeats recent refusals to calls with the same keys, rules and priority.
type refusalMemory struct {
	mutex sync.Mutex
	known map[rulesHash]refusal
}

func hashOf(commandName string, rules []Rule, priority int) rulesHash {
	text := append(make([]byte, 0, 256), commandName...)
	text = strconv.AppendInt(text, int64(priority), 10)
	for _, rule := range rules {
		text = append(strconv.AppendInt(append(text, '\n'), int64(len(rule.key)), 10), ' ')
		text = append(append(text, rule.key...), rule.kind...)
		for _, word := range rule.words() {
			text = append(append(text, ' '), word...)
		}
	}
	return sha256.Sum256(text)
}

func (m *refusalMemory) recall(hash rulesHash) (LimitReply, bool) {
	m.mutex.Lock()
	found, ok := m.known[hash]
	m.mutex.Unlock()
	age := time.Since(found.at)
	if !ok || age >= longestRemembered || found.reply.RetryAfter >= 0 && age >= found.reply.RetryAfter {
		return LimitReply{}, false
	}
	return found.reply.after(age.Truncate(time.Millisecond)), true
}

func (m *refusalMemory) keep(hash rulesHash, reply LimitReply, askedAt time.Time) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	// Forgetting costs each flooded key only one more call.
	if m.known == nil || len(m.known) >= mostRemembered {
		m.known = map[rulesHash]refusal{}
	}
	m.known[hash] = refusal{reply.after(0), askedAt}
}

// after is a copy of the reply, with its times as they are when age has passed.
func (r LimitReply) after(age time.Duration) LimitReply {
	if r.RetryAfter > 0 {
		r.RetryAfter = max(r.RetryAfter-age, time.Millisecond)
	}
	r.ResetAfter = max(r.ResetAfter-age, 0)
	r.Rules = slices.Clone(r.Rules)
	for index, rule := range r.Rules {
		r.Rules[index] = rule.after(age)
	}
	return r
}
