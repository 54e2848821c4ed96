// Command suite is this library's test program for the scenarios in tests/shared, which has its protocol.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"sync"

	"github.com/redis/go-redis/v9"
	"redis-rl.invalid/redisrl"
)

type event map[string]any

type program struct {
	rdb redis.UniversalClient
	rl  *redisrl.Client

	printing sync.Mutex
	holders  sync.Map // The context of each lock's work, by the id of its step.
}

func main() {
	var p program
	steps := map[int]*step{}
	for input := json.NewDecoder(os.Stdin); ; {
		s := &step{ends: make(chan *step, 1)}
		if err := input.Decode(s); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		switch s.Do {
		case "connect":
			p.ended(s, nil, p.connect(s))
		case "end":
			steps[s.Of].ends <- s
		case "cancel":
			steps[s.Of].cancel()
		default:
			parent := context.Background()
			if holder, ok := p.holders.Load(s.Reenter); ok {
				parent = context.WithoutCancel(holder.(context.Context))
			}
			ctx, cancel := context.WithCancel(parent)
			s.cancel, steps[s.ID] = cancel, s
			go func() {
				value, err := p.run(ctx, s)
				p.ended(s, value, err)
			}()
		}
	}
}

func (p *program) print(s *step, name string, e event) {
	e["id"], e["event"] = s.ID, name
	p.printing.Lock()
	defer p.printing.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode(e); err != nil {
		log.Fatal(err)
	}
}

func (p *program) ended(s *step, value any, err error) {
	if err != nil {
		p.print(s, "ended", event{"error": kindOf(err), "text": err.Error()})
	} else {
		p.print(s, "ended", event{"value": value})
	}
}

func kindOf(err error) string {
	switch {
	case errors.Is(err, errWork):
		return "work"
	case errors.Is(err, redisrl.ErrRefused):
		return "refused"
	case errors.Is(err, redisrl.ErrUnavailable):
		return "unavailable"
	case errors.Is(err, redisrl.ErrLeaseLost):
		return "lost"
	case errors.Is(err, context.Canceled):
		return "cancelled"
	}
	return "other"
}
