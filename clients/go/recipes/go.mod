// This is a module of its own, so that the library's users do not depend on gRPC.
module redis-rl.invalid/redisrl/recipes

go 1.26.0

require (
	google.golang.org/grpc v1.86.0
	redis-rl.invalid/redisrl v0.0.0
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/redis/go-redis/v9 v9.24.0 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	golang.org/x/net v0.60.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/text v0.42.0 // indirect
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260921155816-b14227669459 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)

replace redis-rl.invalid/redisrl => ../
