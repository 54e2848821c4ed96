package redisrl_test

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"redis-rl.invalid/redisrl"
)

// manualsUsers gives the commands that make each user of the operator's manual.
func manualsUsers() (users []string) {
	manual := string(must(os.ReadFile("../../docs/operations.md")))
	for _, block := range regexp.MustCompile("(?s)```text\n(ACL SETUSER api .*?)\n```").FindAllStringSubmatch(manual, -1) {
		users = append(users, block[1])
	}
	return users
}

// makeUser is false if the user needs the category @rl, and the server is too old for it.
func (s *server) makeUser(commands string) bool {
	if strings.Contains(commands, "@rl") && !slices.Contains(s.run("ACL", "CAT").([]any), "rl") {
		return false
	}
	s.run("ACL", "DELUSER", "api")
	for line := range strings.Lines(commands) {
		var words []any
		for _, word := range strings.Fields(line) {
			words = append(words, word)
		}
		s.run(words...)
	}
	return true
}

func TestTheManualsUsersCanMakeEveryCall(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	primary, _ := startPair(t)
	nodes, unused := startCluster(t)
	unused.Close()
	users := manualsUsers()
	equal(t, len(users), 2)
	for index, user := range users {
		if !primary.makeUser(user) || !nodes[0].makeUser(user) || !nodes[1].makeUser(user) {
			t.Log("this server has no category @rl")
			continue
		}
		server := redis.NewClient(&redis.Options{Addr: primary.address, Username: "api", Password: "secret", DB: 3})
		cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].address}, Username: "api", Password: "secret"})
		var log logbook
		for _, rl := range []*redisrl.Client{
			clientOn(t, server, redisrl.Options{Logger: log.logger(), Replicas: 1, ReplicaTimeout: patience}),
			clientOn(t, cluster, redisrl.Options{Logger: log.logger()}),
		} {
			makeEveryCall(t, rl, "", fmt.Sprint("api:{a}", index))
			makeEveryCall(t, rl, "", fmt.Sprint("api:{b}", index))
		}
		equal(t, log.has("redisrl"), false)
	}

	nodes[0].makeUser("ACL SETUSER api on >secret ~* +@all -cluster")
	denied := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].address}, Username: "api", Password: "secret"})
	isMistake(t, errorOf(clientOn(t, denied, allow).Limit(ctx, ample)), "NOPERM")
}

func makeEveryCall(t *testing.T, rl *redisrl.Client, clientsPrefix, prefix string) {
	ctx := t.Context()
	rules := []redisrl.Rule{redisrl.Fixed(prefix+"f", 9, hour), redisrl.Slide(prefix+"s", 9, hour), redisrl.Bucket(prefix+"b", 9, hour).Wait(hour)}
	for _, rule := range rules {
		equal(t, must(rl.Limit(ctx, rule)).Remaining, 8)
	}
	equal(t, must(rl.All(ctx, rules...)).Allowed, true)
	noError(t, rl.Reserve(ctx, hour, append(rules, redisrl.Slots(prefix+"slot", 1, hour)), func(ctx context.Context, r *redisrl.Reservation) error {
		equal(t, must(rl.Extend(ctx, prefix+"slot", clientsPrefix+r.Receipt, 2*hour)), 2*hour)
		return r.Report(prefix+"f", 0)
	}))
	noError(t, rl.Lock(ctx, prefix+"lock", redisrl.LockOptions{Wait: hour}, nothing))
	equal(t, must(rl.Once(ctx, prefix+"pay", hour, redisrl.IdemOptions{}, charge)).Recorded, true)
	noError(t, rl.Page(ctx, prefix+"page", firstPage, func(context.Context, redisrl.PageReply) (int64, error) { return 1, nil }))
}
