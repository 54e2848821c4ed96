// The five commands through go-redis alone. Run it twice to see them refuse.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"

	"github.com/redis/go-redis/v9"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func connect() redis.UniversalClient {
	url := cmp.Or(os.Getenv("REDIS_URL"), "redis://127.0.0.1:6379")
	if os.Getenv("REDIS_CLUSTER") == "1" {
		return redis.NewClusterClient(must(redis.ParseClusterURL(url)))
	}
	return redis.NewClient(must(redis.ParseURL(url)))
}

func main() {
	const yes = int64(1)
	ctx, rdb := context.Background(), connect()
	defer rdb.Close()

	for _, limit := range [][2]string{{"RL.FIXED", "rate:fixed:ann"}, {"RL.SLIDE", "rate:slide:ann"}} {
		reply := must(rdb.Do(ctx, limit[0], limit[1], 1, "1m").Int64Slice())
		if reply[0] == yes {
			fmt.Printf("%s allowed, %d left\n", limit[0], reply[2])
		} else {
			fmt.Printf("%s refused for %d ms\n", limit[0], reply[3])
		}
	}

	// Each attempt makes up its owner before the call, so a resent call has no second effect.
	owner := rand.Text()
	reply := must(rdb.Do(ctx, "RL.PAGE", "export:ann", 100, 0, "1h", "MAXLIMIT", 500, "OWNER", owner).Slice())
	fmt.Println("RL.PAGE", reply[1])
	if reply[0] == yes {
		// Fetch the rows here. If that fails, send RL.RELEASE instead.
		must(rdb.Do(ctx, "RL.COMMIT", "export:ann", owner).Bool())
	}

	owner = rand.Text()
	reply = must(rdb.Do(ctx, "RL.IDEM", "pay:42", "1d", "FINGERPRINT", "9.99 EUR", "OWNER", owner).Slice())
	result := reply[4]
	if reply[0] == yes {
		result = "charged" // Take the payment here. If that fails, send RL.RELEASE instead.
		if !must(rdb.Do(ctx, "RL.COMMIT", "pay:42", owner, "RESULT", result).Bool()) {
			log.Fatal("the lease ran out, and another worker took over")
		}
	}
	fmt.Println("RL.IDEM", reply[1], result)

	// The wait must be shorter than the client's ReadTimeout.
	owner, hold := rand.Text(), rand.Text()
	grant := must(rdb.Do(ctx, "RL.LOCK", "job:report", owner, "30s", "ID", hold, "WAIT", "2s").Int64Slice())
	if grant[0] == yes {
		defer rdb.Do(ctx, "RL.RELEASE", "job:report", owner, "ID", hold)
		fmt.Println("RL.LOCK held, with fence", grant[1])
	}
}
