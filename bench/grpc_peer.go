//go:build ignore

// A gRPC server that parses nothing and returns a canned reply. envoyproxy/ratelimit is built on
// the same library, so this is a floor under its cost.
package main

import (
	"context"
	"log"
	"net"
	"os"

	"google.golang.org/grpc"
)

type rawCodec struct{}

func (rawCodec) Marshal(message any) ([]byte, error) { return message.([]byte), nil }
func (rawCodec) Unmarshal([]byte, any) error         { return nil }
func (rawCodec) String() string                      { return "proto" }

var reply = []byte("\x08\x01\x12\x02\x08\x01\x12\x02\x08\x01")

func answer(_ any, _ context.Context, read func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
	return reply, read(nil)
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:"+os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(grpc.CustomCodec(rawCodec{}))
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: "envoy.service.ratelimit.v3.RateLimitService",
		HandlerType: (*any)(nil),
		Methods:     []grpc.MethodDesc{{MethodName: "ShouldRateLimit", Handler: answer}},
	}, struct{}{})
	log.Fatal(server.Serve(listener))
}
