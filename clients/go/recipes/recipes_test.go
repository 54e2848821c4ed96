package recipes

import (
	"context"
	"errors"
	"net"
	"strconv"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"redis-rl.invalid/redisrl"
	"redis-rl.invalid/redisrl/internal/testserver"
)

func TestTheNextCandidateLeadsWhenTheLeaderStops(t *testing.T) {
	rl := testserver.Client(t)
	fences, ends := make(chan int64, 2), make(chan error, 2)
	stand := func() context.CancelFunc {
		ctx, stop := context.WithTimeout(t.Context(), testserver.Patience)
		go func() {
			ends <- Lead(ctx, rl, "leader", func(term context.Context, fence int64) error {
				fences <- fence
				<-term.Done()
				return nil
			})
		}()
		return stop
	}
	awaitLeader := func() int64 {
		testserver.Eventually(t, "somebody leads", func() bool { return len(fences) == 1 })
		return <-fences
	}
	stopFirst := stand()
	firstFence := awaitLeader()
	defer stand()()
	testserver.Eventually(t, "the second waits", func() bool {
		info, _ := rl.Info(t.Context(), "leader")
		return info["waiting"] == int64(1)
	})
	stopFirst()
	if fence, err := awaitLeader(), <-ends; fence <= firstFence || !errors.Is(err, context.Canceled) {
		t.Fatalf("the fence went from %d to %d, and the first ended with %v", firstFence, fence, err)
	}
}

func healthService(t *testing.T, rl *redisrl.Client, rulesOf RulesOf) healthpb.HealthClient {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(LimitUnary(rl, rulesOf)), grpc.StreamInterceptor(LimitStream(rl, rulesOf)))
	healthpb.RegisterHealthServer(server, health.NewServer())
	go server.Serve(listener)
	t.Cleanup(server.Stop)
	connection, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { connection.Close() })
	return healthpb.NewHealthClient(connection)
}

func TestCallsAndStreamsAreLimited(t *testing.T) {
	rl := testserver.Client(t)
	service := healthService(t, rl, func(_ context.Context, method string) []redisrl.Rule {
		return []redisrl.Rule{redisrl.Fixed(method, 1, time.Hour)}
	})
	var trailer metadata.MD
	expect := func(want codes.Code) {
		t.Helper()
		_, callErr := service.Check(t.Context(), &healthpb.HealthCheckRequest{}, grpc.Trailer(&trailer))
		stream, streamErr := service.Watch(t.Context(), &healthpb.HealthCheckRequest{})
		if streamErr == nil {
			_, streamErr = stream.Recv()
		}
		if status.Code(callErr) != want || status.Code(streamErr) != want {
			t.Fatalf("got %v and %v, want %v", callErr, streamErr, want)
		}
	}
	expect(codes.OK)
	expect(codes.ResourceExhausted)
	if pushbackMs, _ := strconv.Atoi(trailer.Get("grpc-retry-pushback-ms")[0]); pushbackMs < 3_000_000 {
		t.Fatalf("the client is told to wait %d ms, and not about an hour", pushbackMs)
	}
	rl.Close()
	expect(codes.Unavailable)
}
