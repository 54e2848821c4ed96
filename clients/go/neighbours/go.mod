// This is a module of its own, so that the library's users do not depend on what it is tested with.
module redis-rl.invalid/redisrl/neighbours

go 1.26.0

require (
	github.com/go-chi/chi/v5 v5.5.0
	github.com/gorilla/handlers v1.5.2
	redis-rl.invalid/redisrl v0.0.0
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/felixge/httpsnoop v1.0.3 // indirect
	github.com/redis/go-redis/v9 v9.24.0 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
)

replace redis-rl.invalid/redisrl => ../
