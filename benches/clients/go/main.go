// Runs jobs through the Go library or a rival, and prints the seconds that they took.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

type contender struct {
	job, name string
	run       job
}

var contenders = []contender{
	{"fixed", "redis-rl", decisions("fixed", ourLimit(roomyLimit, false))},
	{"fixed", "redis_rate", decisions("fixed", theirLimit(roomyLimit))},
	{"lock", "redis-rl", decisions("lock", uncontended(ourLock))},
	{"lock", "redsync", decisions("lock", uncontended(theirLock))},
	{"flood", "redis-rl", decisions("flood", ourLimit(1, true))},
	{"flood", "redis_rate", decisions("flood", theirLimit(1))},
	{"contended", "redis-rl", handovers(ourLock)},
	{"contended", "redsync", handovers(theirLock)},
	{"backlog", "redis-rl", backlog},
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func runLine(line string) string {
	words := strings.Split(line, "\t")
	index := slices.IndexFunc(contenders, func(c contender) bool {
		return len(words) == 3 && c.job == words[0] && c.name == words[1]
	})
	if index < 0 {
		log.Fatalf("%q is not a line of the list, a tab and a count", line)
	}
	options := must(redis.ParseURL(os.Getenv("REDIS_URL")))
	options.PoolSize = 2 * inFlight
	rdb := redis.NewClient(options)
	defer rdb.Close()
	// A request's context can be cancelled, and honouring that has a cost. Its end also closes our client.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	return contenders[index].run(ctx, rdb, must(strconv.ParseInt(words[2], 10, 64)))
}

func main() {
	switch {
	case len(os.Args) == 1:
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			fmt.Println(runLine(lines.Text()))
		}
	case slices.Equal(os.Args[1:], []string{"list"}):
		for _, c := range contenders {
			fmt.Printf("%s\t%s\n", c.job, c.name)
		}
	default:
		log.Fatal("usage: run.sh list, or run.sh with lines of JOB, NAME and COUNT between tabs as input")
	}
}
