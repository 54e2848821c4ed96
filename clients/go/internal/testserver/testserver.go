// Package testserver starts a real server for the tests of the modules beside the library.
package testserver

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"redis-rl.invalid/redisrl"
)

// Patience is far beyond what anything takes. It only keeps a failure from hanging.
const Patience = 40 * time.Second

// Eventually waits until a condition holds.
func Eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for giveUpAt := time.Now().Add(Patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(giveUpAt) {
			t.Fatal("gave up waiting until", what)
		}
	}
}

// Client gives a client on a new server, which ends with the test.
func Client(t *testing.T) *redisrl.Client {
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	directory := t.TempDir()
	socket := filepath.Join(directory, "socket")
	module, err := filepath.Abs("../../../target/release/libredis_rl.so")
	check(err)
	// The shell ends the server when its input closes, so also if the tests crash.
	server := exec.Command("sh", "-c", `"$@" & read -r _; kill -9 $!; wait`, "sh", cmp.Or(os.Getenv("RL_SERVER"), "redis-server"),
		"--port", "0", "--unixsocket", socket, "--dir", directory, "--loadmodule", module)
	input, err := server.StdinPipe()
	check(err)
	check(server.Start())
	rdb := redis.NewClient(&redis.Options{Network: "unix", Addr: socket})
	rl, err := redisrl.New(rdb, redisrl.Options{WhenDown: redisrl.Refuse})
	check(err)
	t.Cleanup(func() {
		rl.Close()
		rdb.Close()
		input.Close()
		server.Wait()
	})
	Eventually(t, "the server answers", func() bool { return rdb.Ping(t.Context()).Err() == nil })
	return rl
}
