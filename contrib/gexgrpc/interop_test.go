package gexgrpc_test

import (
	"context"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/grpclog"
	"google.golang.org/grpc/interop"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/activemsg/activemsg/contrib/gexgrpc"
	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
	"github.com/activemsg/activemsg/internal/testport"
)

// panicOnFatal turns the failure of an interop case, which would end the process, into a panic.
type panicOnFatal struct{ grpclog.LoggerV2 }

func (panicOnFatal) Fatal(args ...any)                 { panic(fmt.Sprint(args...)) }
func (panicOnFatal) Fatalln(args ...any)               { panic(fmt.Sprint(args...)) }
func (panicOnFatal) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

func TestMain(m *testing.M) {
	grpclog.SetLoggerV2(panicOnFatal{grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard)})
	goleak.VerifyTestMain(m)
}

var cases = map[string]func(context.Context, pb.TestServiceClient, ...grpc.CallOption){
	"empty_unary":                 interop.DoEmptyUnaryCall,
	"large_unary":                 interop.DoLargeUnaryCall,
	"client_streaming":            interop.DoClientStreaming,
	"server_streaming":            interop.DoServerStreaming,
	"ping_pong":                   interop.DoPingPong,
	"empty_stream":                interop.DoEmptyStream,
	"timeout_on_sleeping_server":  interop.DoTimeoutOnSleepingServer,
	"cancel_after_begin":          interop.DoCancelAfterBegin,
	"cancel_after_first_response": interop.DoCancelAfterFirstResponse,
	"custom_metadata":             interop.DoCustomMetadata,
	"status_code_and_message":     interop.DoStatusCodeAndMessage,
	"special_status_message":      interop.DoSpecialStatusMessage,
	"pick_first_unary": func(ctx context.Context, c pb.TestServiceClient, _ ...grpc.CallOption) {
		interop.DoPickFirstUnary(ctx, c)
	},
}

// identified is the interop server, with the id that pick_first_unary asks for.
type identified struct{ pb.TestServiceServer }

func (s identified) UnaryCall(ctx context.Context, r *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	response, err := s.TestServiceServer.UnaryCall(ctx, r)
	if err == nil && r.GetFillServerId() {
		response.ServerId = "the only one"
	}
	return response, err
}

func TestInterop(t *testing.T) {
	gextest.EachTransport(t, func(t *testing.T, transport gextest.Option) {
		overGex(t, gexgrpc.Config{}, identified{interop.NewTestServer()}, func(ctx context.Context, cc grpc.ClientConnInterface) {
			for name, run := range cases {
				assert.NotPanics(t, func() { run(ctx, pb.NewTestServiceClient(cc)) }, name)
			}
			assert.NotPanics(t, func() { interop.DoUnimplementedService(ctx, pb.NewUnimplementedServiceClient(cc)) }, "unimplemented_service")
			assert.Panics(t, func() { interop.DoEmptyUnaryCall(ctx, pb.NewTestServiceClient(cc), grpc.MaxCallSendMsgSize(-1)) }, "a case that fails must show")
		}, transport)
	})
}

func TestInteropFromAClientOfAnOpenJob(t *testing.T) {
	for _, transport := range []string{"auto", "unix", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			ctx, addr, secret := t.Context(), testport.Reserve(t), []byte("the secret of the clients")
			member, err := gex.New(gex.Config{Open: true, Size: 1, Addr: addr, Secret: []byte("the secret of the job"), ClientSecret: secret})
			require.NoError(t, err)
			pb.RegisterTestServiceServer(gexgrpc.New(member, gexgrpc.Config{ForClients: true}), identified{interop.NewTestServer()})
			require.NoError(t, member.Join(ctx))
			client, err := gex.New(gex.Config{Client: true, Addr: addr, ClientSecret: secret, Transport: transport})
			require.NoError(t, err)
			require.NoError(t, client.Join(ctx))

			stub := pb.NewTestServiceClient(gexgrpc.New(client, gexgrpc.Config{}).Conn(0))
			for name, run := range cases {
				assert.NotPanics(t, func() { run(ctx, stub) }, name)
			}
			require.NoError(t, member.Leave(ctx))
			_, err = stub.EmptyCall(ctx, &pb.Empty{})
			assertCode(t, codes.Unavailable, err)
			require.NoError(t, client.Close(ctx))
		})
	}
}
