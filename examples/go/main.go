// The five commands through redigo alone. Run it twice to see them refuse.
package main

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"log"
	"os"

	"github.com/gomodule/redigo/redis"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// Each attempt makes up its owner before the call, so a resent call has no second effect.
func newName() string {
	name := make([]byte, 16)
	must(rand.Read(name))
	return hex.EncodeToString(name)
}

func main() {
	url := os.Getenv("REDIS_URL")
	if url == "" {
		url = "redis://127.0.0.1:6379"
	}
	conn := must(redis.DialURL(url))
	defer conn.Close()

	for _, limit := range [][2]string{{"RL.FIXED", "rate:fixed:ann"}, {"RL.SLIDE", "rate:slide:ann"}} {
		reply := must(redis.Int64s(conn.Do(limit[0], limit[1], 1, "1m")))
		if reply[0] == 1 {
			fmt.Printf("%s allowed, %d left\n", limit[0], reply[2])
		} else {
			fmt.Printf("%s refused for %d ms\n", limit[0], reply[3])
		}
	}

	var goAhead bool
	var status, result string
	owner := newName()
	reply := must(redis.Values(conn.Do("RL.PAGE", "export:ann", 100, 0, "1h", "MAXLIMIT", 500, "OWNER", owner)))
	must(redis.Scan(reply, &goAhead, &status))
	fmt.Println("RL.PAGE", status)
	if goAhead {
		// Fetch the rows here. If that fails, send RL.RELEASE instead.
		must(conn.Do("RL.COMMIT", "export:ann", owner))
	}

	owner = newName()
	reply = must(redis.Values(conn.Do("RL.IDEM", "pay:42", "1d", "FINGERPRINT", "9.99 EUR", "OWNER", owner)))
	must(redis.Scan(reply, &goAhead, &status, nil, nil, &result))
	if goAhead {
		result = "charged" // Take the payment here. If that fails, send RL.RELEASE instead.
		if !must(redis.Bool(conn.Do("RL.COMMIT", "pay:42", owner, "RESULT", result))) {
			log.Fatal("the lease ran out, and another worker took over")
		}
	}
	fmt.Println("RL.IDEM", status, result)

	owner, hold := newName(), newName()
	grant := must(redis.Int64s(conn.Do("RL.LOCK", "job:report", owner, "30s", "ID", hold, "WAIT", "2s")))
	if grant[0] == 1 {
		defer conn.Do("RL.RELEASE", "job:report", owner, "ID", hold)
		fmt.Println("RL.LOCK held, with fence", grant[1])
	}
}
