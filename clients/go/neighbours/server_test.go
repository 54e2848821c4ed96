package neighbours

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

// This is far beyond what anything takes. It only keeps a failure from hanging.
const patience = 40 * time.Second

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for giveUpAt := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(giveUpAt) {
			t.Fatal("gave up waiting until", what)
		}
	}
}

// startClient gives a client on a real server, which ends with the test.
func startClient(t *testing.T) *redisrl.Client {
	directory := t.TempDir()
	socket, module := filepath.Join(directory, "socket"), must(filepath.Abs("../../../target/release/libredis_rl.so"))
	// The shell ends the server when its input closes, so also if the tests crash.
	server := exec.Command("sh", "-c", `"$@" & read -r _; kill -9 $!; wait`, "sh", cmp.Or(os.Getenv("RL_SERVER"), "redis-server"),
		"--port", "0", "--unixsocket", socket, "--dir", directory, "--loadmodule", module)
	input := must(server.StdinPipe())
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	rdb := redis.NewClient(&redis.Options{Network: "unix", Addr: socket})
	rl := must(redisrl.New(rdb, redisrl.Options{WhenDown: redisrl.Refuse}))
	t.Cleanup(func() {
		rl.Close()
		rdb.Close()
		input.Close()
		server.Wait()
	})
	eventually(t, "the server answers", func() bool { return rdb.Ping(t.Context()).Err() == nil })
	return rl
}
