package redisrl_test

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
)

// server is a real server on loopback, which ends with its test.
type server struct {
	rdb       *redis.Client
	t         *testing.T
	port      int
	address   string
	directory string
	flags     []string
	process   *os.Process
	kill      func()
}

var usedPorts sync.Map

func freePort() int {
	for {
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		port := listener.Addr().(*net.TCPAddr).Port
		listener.Close()
		if _, wasUsed := usedPorts.LoadOrStore(port, true); !wasUsed {
			return port
		}
	}
}

func startServer(t *testing.T, config ...string) *server {
	module := must(filepath.Abs("../../target/release/libredis_rl.so"))
	return startBare(t, nil, append(config, "loadmodule "+strconv.Quote(module))...)
}

func startBare(t *testing.T, flags []string, config ...string) *server {
	s := &server{t: t, port: freePort(), directory: t.TempDir(), flags: flags}
	s.address = fmt.Sprint("127.0.0.1:", s.port)
	lines := append([]string{"bind 127.0.0.1", fmt.Sprint("port ", s.port), "logfile log"}, config...)
	noError(t, os.WriteFile(filepath.Join(s.directory, "redis.conf"), []byte(strings.Join(lines, "\n")+"\n"), 0o600))
	s.rdb = redis.NewClient(&redis.Options{Addr: s.address, ClientName: "observer", ReadTimeout: patience})
	t.Cleanup(func() {
		s.rdb.Close()
		s.kill()
	})
	s.start()
	return s
}

func (s *server) start() {
	program := exec.Command(cmp.Or(os.Getenv("RL_SERVER"), "redis-server"), append([]string{"redis.conf"}, s.flags...)...)
	program.Dir = s.directory
	noError(s.t, program.Start())
	// If the tests crash, this sees its input close and ends the server.
	guard := exec.Command("sh", "-c", `read -r _; kill -9 "$0"`, strconv.Itoa(program.Process.Pid))
	input := must(guard.StdinPipe())
	noError(s.t, guard.Start())
	s.process, s.kill = program.Process, sync.OnceFunc(func() {
		input.Close()
		guard.Wait()
		program.Wait()
	})
	eventually(s.t, "the server answers", func() bool { return s.rdb.Ping(context.Background()).Err() == nil })
}

func (s *server) hang() { noError(s.t, s.process.Signal(syscall.SIGSTOP)) }

func (s *server) resume() { noError(s.t, s.process.Signal(syscall.SIGCONT)) }

func (s *server) run(words ...any) any {
	s.t.Helper()
	reply, err := s.rdb.Do(context.Background(), words...).Result()
	if err != redis.Nil {
		noError(s.t, err)
	}
	return reply
}

// field is one of RL.INFO, or nil.
func (s *server) field(key, name string) any {
	info, _ := s.run("RL.INFO", key).(map[any]any)
	return info[name]
}

func (s *server) info(name string) string {
	_, rest, _ := strings.Cut(must(s.rdb.Info(context.Background(), "everything").Result()), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

func (s *server) calls(command string) int {
	var calls int
	fmt.Sscanf(s.info("cmdstat_"+command), "calls=%d", &calls)
	return calls
}

func (s *server) awaitWaiters(key string, count int64) {
	s.t.Helper()
	eventually(s.t, fmt.Sprint(count, " wait at ", key), func() bool { return cmp.Or(s.field(key, "waiting"), any(int64(0))) == count })
}

func (s *server) awaitGone(key string) {
	s.t.Helper()
	eventually(s.t, key+" is gone", func() bool { return s.run("EXISTS", key) == int64(0) })
}

func startPair(t *testing.T) (primary, replica *server) {
	primary = startServer(t, "repl-diskless-sync-delay 0")
	replica = startServer(t, fmt.Sprint("replicaof 127.0.0.1 ", primary.port))
	eventually(t, "the replica confirms writes", func() bool {
		pipe := primary.rdb.Pipeline()
		pipe.Publish(t.Context(), "probe", "")
		confirmed := pipe.Do(t.Context(), "WAIT", 1, 100)
		must(pipe.Exec(t.Context()))
		return confirmed.Val() == int64(1) && replica.info("master_link_status") == "up"
	})
	return primary, replica
}

func startClusterNode(t *testing.T, busPort int) *server {
	return startServer(t, "cluster-enabled yes", fmt.Sprint("cluster-port ", busPort), "repl-diskless-sync-delay 0")
}

// addClusterReplica returns when the replica is in step, and each of the nodes knows it.
func addClusterReplica(t *testing.T, primary *server, nodes []*server) *server {
	busPort := freePort()
	replica := startClusterNode(t, busPort)
	for _, node := range nodes {
		node.run("CLUSTER", "MEET", "127.0.0.1", replica.port, busPort)
	}
	eventually(t, "the replica follows", func() bool {
		return replica.rdb.Do(t.Context(), "CLUSTER", "REPLICATE", primary.run("CLUSTER", "MYID")).Err() == nil
	})
	eventually(t, "the replica is in step", func() bool {
		return replica.info("master_link_status") == "up" && strings.Contains(replica.rdb.ClusterInfo(t.Context()).Val(), "cluster_state:ok")
	})
	return replica
}

// startCluster gives the first node the slots below 8192, and the second the rest.
func startCluster(t *testing.T) ([]*server, *redis.ClusterClient) {
	var nodes []*server
	busPorts := []int{freePort(), freePort()}
	for index, busPort := range busPorts {
		node := startClusterNode(t, busPort)
		node.run("CLUSTER", "SET-CONFIG-EPOCH", index+1)
		node.run("CLUSTER", "ADDSLOTSRANGE", index*8192, index*8192+8191)
		nodes = append(nodes, node)
	}
	nodes[1].run("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, busPorts[0])
	for _, node := range nodes {
		eventually(t, "the cluster is up", func() bool {
			return strings.Contains(node.rdb.ClusterInfo(t.Context()).Val(), "cluster_state:ok")
		})
	}
	return nodes, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].address}})
}
