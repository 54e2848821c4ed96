package recipes

import (
	"context"
	"errors"
	"log/slog"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"redis-rl.invalid/redisrl"
)

// RulesOf gives the limits of a call. Chain the interceptors after your authentication, which puts the caller in ctx.
type RulesOf func(ctx context.Context, fullMethod string) []redisrl.Rule

// LimitUnary charges each call, and refuses with ResourceExhausted.
func LimitUnary(rl *redisrl.Client, rulesOf RulesOf) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		if err := charge(ctx, rl, rulesOf(ctx, info.FullMethod)); err != nil {
			return nil, err
		}
		return handler(ctx, request)
	}
}

// LimitStream charges each stream once, as it opens.
func LimitStream(rl *redisrl.Client, rulesOf RulesOf) grpc.StreamServerInterceptor {
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		if err := charge(stream.Context(), rl, rulesOf(stream.Context(), info.FullMethod)); err != nil {
			return err
		}
		return handler(server, stream)
	}
}

func charge(ctx context.Context, rl *redisrl.Client, rules []redisrl.Rule) error {
	if len(rules) == 0 {
		return nil
	}
	reply, err := rl.All(ctx, rules...)
	switch {
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	case errors.Is(err, redisrl.ErrUnavailable):
		return status.Error(codes.Unavailable, "The service cannot take this request now.")
	case err != nil:
		slog.Error("a limit failed", "error", err)
		return status.Error(codes.Internal, "Internal server error.")
	case reply.Allowed:
		return nil
	}
	// A client with a retry policy waits so long, and does not retry if this is negative.
	pushback := metadata.Pairs("grpc-retry-pushback-ms", strconv.FormatInt(reply.RetryAfter.Milliseconds(), 10))
	// The refusal stands without its trailer too.
	_ = grpc.SetTrailer(ctx, pushback)
	return status.Error(codes.ResourceExhausted, "Too many requests.")
}
