package gexgrpc_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/interop"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/activemsg/activemsg/contrib/gexgrpc"
)

// Every test of this file also runs over gRPC.

var defaults gexgrpc.Config

func TestStatuses(t *testing.T) {
	detailed, err := status.New(codes.FailedPrecondition, "no").WithDetails(payload(3), &pb.EchoStatus{Code: 7})
	require.NoError(t, err)
	for name, c := range map[string]struct {
		err  error
		want *status.Status
	}{
		"details":   {detailed.Err(), detailed},
		"plain":     {errors.New("plain"), status.New(codes.Unknown, "plain")},
		"EOF":       {io.EOF, status.New(codes.Unknown, "EOF")},
		"wrapped":   {fmt.Errorf("a: %w", status.Error(codes.NotFound, "b")), status.New(codes.NotFound, "a: rpc error: code = NotFound desc = b")},
		"context":   {context.DeadlineExceeded, status.New(codes.DeadlineExceeded, "context deadline exceeded")},
		"own code":  {status.Error(99, ""), status.New(99, "")},
		"not UTF-8": {status.Error(codes.Aborted, "a\xff\xfeb"), status.New(codes.Aborted, "a\ufffd\ufffdb")},
	} {
		t.Run(name, func(t *testing.T) {
			both(t, func(t *testing.T, run setting) {
				run(t, defaults, handling(func(context.Context) error { return c.err }), func(ctx context.Context, cc grpc.ClientConnInterface) {
					for method, call := range callers {
						got := status.Convert(call(ctx, cc)).Proto()
						assert.True(t, proto.Equal(c.want.Proto(), got), "%s: %v", method, got)
					}
				})
			})
		})
	}
}

func TestMetadataBothWays(t *testing.T) {
	both(t, func(t *testing.T, run setting) {
		server := handling(func(ctx context.Context) error {
			md, ok := metadata.FromIncomingContext(ctx)
			assert.True(t, ok)
			assert.Empty(t, md["grpc-status"])
			method, _ := grpc.Method(ctx)
			assert.NoError(t, grpc.SetHeader(ctx, metadata.Pairs("method", method, "k", "first")))
			assert.NoError(t, grpc.SetHeader(ctx, metadata.MD{"k": md["k"], "grpc-message": {"reserved"}}))
			assert.NoError(t, grpc.SetTrailer(ctx, metadata.MD{"k-bin": md["k-bin"]}))
			assert.NoError(t, grpc.SetTrailer(ctx, metadata.Pairs("k-bin", "last")))
			if len(md["fail"]) > 0 {
				return status.Error(codes.Aborted, "")
			}
			return nil
		})
		run(t, defaults, server, func(ctx context.Context, cc grpc.ClientConnInterface) {
			ctx = metadata.NewOutgoingContext(ctx, metadata.Pairs("k", "a", "k-bin", "\x00\xff", "grpc-status", "1"))
			ctx = metadata.AppendToOutgoingContext(ctx, "K", "", "k", "b")
			for code, ctx := range map[codes.Code]context.Context{codes.OK: ctx, codes.Aborted: metadata.AppendToOutgoingContext(ctx, "fail", "1")} {
				for method, call := range callers {
					var header, trailer metadata.MD
					assertCode(t, code, call(ctx, cc, grpc.Header(&header), grpc.Trailer(&trailer)))
					assert.Equal(t, []string{method}, header["method"])
					assert.Equal(t, []string{"first", "a", "", "b"}, header["k"])
					assert.Empty(t, header["grpc-message"])
					assert.Equal(t, []string{"\x00\xff", "last"}, trailer["k-bin"])
				}
			}
		})
	})
}

func TestInvalidMetadata(t *testing.T) {
	invalid := []metadata.MD{{"": {"v"}}, {"a b": {"v"}}, {"é": {"v"}}, {"k": {"\n"}}, {"k": {"é"}}}
	both(t, func(t *testing.T, run setting) {
		server := service{duplex: func(stream duplex) error {
			for _, md := range append(invalid, metadata.MD{"K": {"v"}}) {
				assertCode(t, codes.Internal, stream.SetHeader(md))
				assertCode(t, codes.Internal, stream.SendHeader(md))
			}
			return stream.SendHeader(nil)
		}}
		run(t, defaults, server, func(ctx context.Context, cc grpc.ClientConnInterface) {
			for _, md := range invalid {
				for _, call := range callers {
					assertCode(t, codes.Internal, call(metadata.NewOutgoingContext(ctx, md), cc))
				}
			}
			assert.NoError(t, callStream(ctx, cc))
		})
	})
}

func TestHeaderIsSentOnce(t *testing.T) {
	both(t, func(t *testing.T, run setting) {
		server := handling(func(ctx context.Context) error {
			_, ok := metadata.FromIncomingContext(ctx)
			assert.True(t, ok, "a call without metadata has an empty set")
			assert.NoError(t, grpc.SendHeader(ctx, metadata.Pairs("k", "1")))
			assertCode(t, codes.Internal, grpc.SendHeader(ctx, metadata.Pairs("k", "2")))
			assertCode(t, codes.Internal, grpc.SetHeader(ctx, metadata.Pairs("k", "3")))
			return nil
		})
		run(t, defaults, server, func(ctx context.Context, cc grpc.ClientConnInterface) {
			for _, call := range callers {
				var header metadata.MD
				assert.NoError(t, call(ctx, cc, grpc.Header(&header)))
				assert.Equal(t, []string{"1"}, header["k"])
			}
		})
	})
}

func TestHeaderComesWhileRecvWaits(t *testing.T) {
	both(t, func(t *testing.T, run setting) {
		server := service{duplex: func(stream duplex) error {
			assert.NoError(t, stream.SendHeader(metadata.Pairs("k", "v")))
			_, err := stream.Recv()
			assert.Equal(t, io.EOF, err)
			return nil
		}}
		run(t, defaults, server, func(ctx context.Context, cc grpc.ClientConnInterface) {
			stream, ended := openDuplex(ctx, t, cc), make(chan error)
			go func() { ended <- stream.RecvMsg(&response{}) }()
			header, err := stream.Header()
			assert.NoError(t, err)
			assert.Equal(t, []string{"v"}, header["k"])
			assert.NoError(t, stream.CloseSend())
			assert.Equal(t, io.EOF, receive(t, ended))
		})
	})
}

func TestHeaderKeepsTheFirstMessage(t *testing.T) {
	both(t, func(t *testing.T, run setting) {
		server := service{duplex: func(stream duplex) error {
			assert.NoError(t, stream.Send(&response{Payload: payload(5)}))
			assertCode(t, codes.Internal, stream.SetHeader(metadata.Pairs("k", "late")))
			return nil
		}}
		run(t, defaults, server, func(ctx context.Context, cc grpc.ClientConnInterface) {
			stream := openDuplex(ctx, t, cc)
			header, err := stream.Header()
			assert.NoError(t, err)
			assert.NotNil(t, header)
			r, err := stream.Recv()
			assert.NoError(t, err)
			assert.Len(t, r.GetPayload().GetBody(), 5)
			for range 2 {
				assert.Equal(t, io.EOF, stream.RecvMsg(r))
			}
			assert.Error(t, stream.Context().Err())
		})
	})
}

func TestStreamThatEndsWithoutAHeader(t *testing.T) {
	both(t, func(t *testing.T, run setting) {
		server := service{duplex: func(stream duplex) error {
			stream.SetTrailer(metadata.Pairs("k", "v"))
			return status.Error(codes.NotFound, "")
		}}
		run(t, defaults, server, func(ctx context.Context, cc grpc.ClientConnInterface) {
			stream := openDuplex(ctx, t, cc)
			header, err := stream.Header()
			assert.NoError(t, err)
			assert.Nil(t, header)
			assert.Equal(t, io.EOF, stream.Send(&request{}))
			assertCode(t, codes.NotFound, stream.RecvMsg(&response{}))
			assert.Equal(t, []string{"v"}, stream.Trailer()["k"])
		})
	})
}

func TestEarlyAnswerStopsTheSender(t *testing.T) {
	both(t, func(t *testing.T, run setting) {
		run(t, defaults, handling(func(context.Context) error { return status.Error(codes.NotFound, "") }), func(ctx context.Context, cc grpc.ClientConnInterface) {
			stream := openDuplex(ctx, t, cc)
			var err error
			for err == nil {
				err = stream.Send(&request{Payload: payload(64 << 10)})
			}
			assert.Equal(t, io.EOF, err)
			assertCode(t, codes.NotFound, stream.RecvMsg(&response{}))
		})
	})
}

func TestSendAfterCloseSend(t *testing.T) {
	both(t, func(t *testing.T, run setting) {
		run(t, defaults, handling(func(ctx context.Context) error { <-ctx.Done(); return nil }), func(ctx context.Context, cc grpc.ClientConnInterface) {
			stream := openDuplex(ctx, t, cc)
			assert.NoError(t, stream.CloseSend())
			assert.NoError(t, stream.CloseSend())
			assertCode(t, codes.Internal, stream.Send(&request{}))
			assertCode(t, codes.Internal, stream.RecvMsg(&response{}))
		})
	})
}

func TestCancellationReachesTheHandler(t *testing.T) {
	both(t, func(t *testing.T, run setting) {
		running, ended := make(chan struct{}, 1), make(chan error, 1)
		server := handling(func(ctx context.Context) error {
			running <- struct{}{}
			<-ctx.Done()
			ended <- ctx.Err()
			return errors.New("too late")
		})
		run(t, defaults, server, func(ctx context.Context, cc grpc.ClientConnInterface) {
			for _, call := range callers {
				ctx, cancel := context.WithCancel(ctx)
				go func() { <-running; cancel() }()
				assertCode(t, codes.Canceled, call(ctx, cc))
				assert.Equal(t, context.Canceled, receive(t, ended))
				assertCode(t, codes.Canceled, call(ctx, cc))
			}
		})
	})
}

func TestDeadlines(t *testing.T) {
	both(t, func(t *testing.T, run setting) {
		server := handling(func(ctx context.Context) error {
			deadline, ok := ctx.Deadline()
			assert.True(t, ok)
			if left := time.Until(deadline); left > time.Second {
				assert.LessOrEqual(t, left, patience)
				return nil
			}
			<-ctx.Done()
			return status.Error(codes.DeadlineExceeded, "")
		})
		run(t, defaults, server, func(ctx context.Context, cc grpc.ClientConnInterface) {
			for _, call := range callers {
				assert.NoError(t, call(ctx, cc))
				ctx, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
				assertCode(t, codes.DeadlineExceeded, call(ctx, cc))
				cancel()
			}
		})
	})
}

// The client stops reading, and later cancels. The handler is then stuck in Send.
func TestAbandonedStream(t *testing.T) {
	both(t, func(t *testing.T, run setting) {
		ended, finished := make(chan error, 1), make(chan error, 2)
		server := handling(func(context.Context) error { return nil })
		server.duplex = func(stream duplex) (err error) {
			for err == nil {
				err = stream.Send(&response{Payload: payload(64 << 10)})
			}
			ended <- err
			return err
		}
		run(t, defaults, server, func(ctx context.Context, cc grpc.ClientConnInterface) {
			streaming, cancel := context.WithCancel(ctx)
			defer cancel()
			stream := openDuplex(streaming, t, cc, grpc.OnFinish(func(err error) { finished <- err }))
			require.NoError(t, stream.RecvMsg(&response{}))
			assert.NoError(t, callUnary(ctx, cc), "other calls go on")
			cancel()
			assertCode(t, codes.Canceled, receive(t, finished))
			assertCode(t, codes.Canceled, receive(t, ended))
		})
		assert.Empty(t, finished)
	})
}

func TestSizeLimits(t *testing.T) {
	const large, over = 4<<20 - 100, 4<<20 + 1
	for name, c := range map[string]struct {
		cfg     gexgrpc.Config
		option  grpc.CallOption
		in, out int
		want    codes.Code
	}{
		"within the defaults": {in: large, out: large},
		"request":             {in: over, want: codes.ResourceExhausted},
		"response":            {out: over, want: codes.ResourceExhausted},
		"raised":              {cfg: gexgrpc.Config{MaxRecvMsgSize: 5 << 20}, option: grpc.MaxCallRecvMsgSize(5 << 20), in: over, out: over},
		"exactly":             {cfg: gexgrpc.Config{MaxSendMsgSize: 104}, option: grpc.MaxCallRecvMsgSize(104), out: 100},
		"client sends":        {option: grpc.MaxCallSendMsgSize(100), in: 100, want: codes.ResourceExhausted},
		"client receives":     {option: grpc.MaxCallRecvMsgSize(103), out: 100, want: codes.ResourceExhausted},
		"server sends":        {cfg: gexgrpc.Config{MaxSendMsgSize: 103}, out: 100, want: codes.ResourceExhausted},
		"server receives":     {cfg: gexgrpc.Config{MaxRecvMsgSize: 100}, in: 100, want: codes.ResourceExhausted},
	} {
		t.Run(name, func(t *testing.T) {
			if c.option == nil {
				c.option = grpc.EmptyCallOption{}
			}
			both(t, func(t *testing.T, run setting) {
				run(t, c.cfg, interop.NewTestServer(), func(ctx context.Context, cc grpc.ClientConnInterface) {
					_, err := pb.NewTestServiceClient(cc).UnaryCall(ctx, &pb.SimpleRequest{Payload: payload(c.in), ResponseSize: int32(c.out)}, c.option)
					assertCode(t, c.want, err)

					streaming, cancel := context.WithCancel(ctx)
					defer cancel()
					stream := openDuplex(streaming, t, cc, c.option)
					_ = stream.Send(&request{Payload: payload(c.in), ResponseParameters: []*pb.ResponseParameters{{Size: int32(c.out)}}}) // Recv repeats its error
					assertCode(t, c.want, stream.RecvMsg(&response{}))
					assert.NoError(t, callUnary(ctx, cc), "other calls go on")
				})
			})
		})
	}
}

func TestBadRequestEndsTheCallWhateverTheHandlerDoes(t *testing.T) {
	both(t, func(t *testing.T, run setting) {
		server := service{duplex: func(stream duplex) error {
			assertCode(t, codes.ResourceExhausted, stream.RecvMsg(&request{}))
			<-stream.Context().Done()
			return nil
		}}
		run(t, gexgrpc.Config{MaxRecvMsgSize: 10}, server, func(ctx context.Context, cc grpc.ClientConnInterface) {
			stream := openDuplex(ctx, t, cc)
			assert.NoError(t, stream.Send(&request{Payload: payload(10)}))
			assertCode(t, codes.ResourceExhausted, stream.RecvMsg(&response{}))
		})
	})
}

func TestMessagesOfTheWrongType(t *testing.T) {
	both(t, func(t *testing.T, run setting) {
		run(t, defaults, interop.NewTestServer(), func(ctx context.Context, cc grpc.ClientConnInterface) {
			const name = pb.TestService_UnaryCall_FullMethodName
			assertCode(t, codes.Internal, cc.Invoke(ctx, name, "text", &pb.SimpleResponse{}))
			assertCode(t, codes.Internal, cc.Invoke(ctx, name, &pb.SimpleRequest{}, new(string)))
			garbled := &pb.Empty{}
			garbled.ProtoReflect().SetUnknown([]byte{0xff})
			assertCode(t, codes.Internal, cc.Invoke(ctx, name, garbled, &pb.SimpleResponse{}))
		})
	})
}

func TestCardinality(t *testing.T) {
	for count, want := range []codes.Code{codes.Internal, codes.OK, codes.Internal} {
		both(t, func(t *testing.T, run setting) {
			server := service{input: func(stream pb.TestService_StreamingInputCallServer) error {
				for range count {
					_ = stream.SendMsg(&pb.StreamingInputCallResponse{}) // the client reports
				}
				return nil
			}}
			run(t, defaults, server, func(ctx context.Context, cc grpc.ClientConnInterface) {
				stream, err := pb.NewTestServiceClient(cc).StreamingInputCall(ctx)
				require.NoError(t, err)
				_, err = stream.CloseAndRecv()
				assertCode(t, want, err)
			})
			run(t, defaults, interop.NewTestServer(), func(ctx context.Context, cc grpc.ClientConnInterface) {
				stream, err := cc.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, pb.TestService_StreamingOutputCall_FullMethodName)
				require.NoError(t, err)
				for range count {
					assert.NoError(t, stream.SendMsg(&request{}))
				}
				assert.NoError(t, stream.CloseSend())
				if err := stream.RecvMsg(&response{}); want == codes.OK {
					assert.Equal(t, io.EOF, err)
				} else {
					assertCode(t, want, err)
				}
			})
		})
	}
}

func TestUnknownMethods(t *testing.T) {
	both(t, func(t *testing.T, run setting) {
		run(t, defaults, service{}, func(ctx context.Context, cc grpc.ClientConnInterface) {
			for _, name := range []string{"/grpc.testing.TestService/UnimplementedCall", "/grpc.testing.TestService/None", "/none/None", "/none", "/a/" + string(bytes.Repeat([]byte("b"), 300))} {
				assertCode(t, codes.Unimplemented, cc.Invoke(ctx, name, &pb.Empty{}, &pb.Empty{}))
				stream, err := cc.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, name)
				require.NoError(t, err)
				assert.NoError(t, stream.SendMsg(&pb.Empty{}))
				assertCode(t, codes.Unimplemented, stream.RecvMsg(&pb.Empty{}))
			}
		})
	})
}

func TestInterceptors(t *testing.T) {
	both(t, func(t *testing.T, run setting) {
		// Each interceptor adds its name to the metadata that goes inwards.
		inwards := func(ctx context.Context, name string) context.Context {
			md, _ := metadata.FromIncomingContext(ctx)
			md.Append("path", name)
			return metadata.NewIncomingContext(ctx, md)
		}
		var cfg gexgrpc.Config
		for _, name := range []string{"1", "2", "3"} {
			cfg.UnaryClientInterceptors = append(cfg.UnaryClientInterceptors,
				func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, options ...grpc.CallOption) error {
					assert.NotEmpty(t, cc.Target())
					return next(metadata.AppendToOutgoingContext(ctx, "path", "c"+name), method, req, reply, cc, options...)
				})
			cfg.StreamClientInterceptors = append(cfg.StreamClientInterceptors,
				func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
					assert.NotEmpty(t, cc.Target())
					return next(metadata.AppendToOutgoingContext(ctx, "path", "c"+name), desc, cc, method, options...)
				})
			cfg.UnaryServerInterceptors = append(cfg.UnaryServerInterceptors,
				func(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
					assert.Equal(t, pb.TestService_UnaryCall_FullMethodName, info.FullMethod)
					return next(inwards(ctx, "s"+name), req)
				})
			cfg.StreamServerInterceptors = append(cfg.StreamServerInterceptors,
				func(impl any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
					assert.Equal(t, grpc.StreamServerInfo{FullMethod: pb.TestService_FullDuplexCall_FullMethodName, IsClientStream: true, IsServerStream: true}, *info)
					return next(impl, withContext{stream, inwards(stream.Context(), "s"+name)})
				})
		}
		server := handling(func(ctx context.Context) error {
			return status.Error(codes.Aborted, fmt.Sprint(metadata.ValueFromIncomingContext(ctx, "path")))
		})
		run(t, cfg, server, func(ctx context.Context, cc grpc.ClientConnInterface) {
			for _, call := range callers {
				assert.Equal(t, "[c1 c2 c3 s1 s2 s3]", status.Convert(call(ctx, cc)).Message())
			}
		})
	})
}

type withContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s withContext) Context() context.Context { return s.ctx }

type token struct {
	secure bool
	err    error
}

func (c token) RequireTransportSecurity() bool { return c.secure }

func (c token) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	info, _ := credentials.RequestInfoFromContext(ctx)
	if c.secure {
		c.err = credentials.CheckSecurityLevel(info.AuthInfo, credentials.PrivacyAndIntegrity)
	}
	return map[string]string{"Authorization": info.Method}, c.err
}

func requireToken(ctx context.Context) error {
	if method, _ := grpc.Method(ctx); fmt.Sprint(metadata.ValueFromIncomingContext(ctx, "authorization")) != "["+method+"]" {
		return status.Error(codes.PermissionDenied, "")
	}
	return nil
}

func TestCredentials(t *testing.T) {
	both(t, func(t *testing.T, run setting) {
		run(t, defaults, handling(requireToken), func(ctx context.Context, cc grpc.ClientConnInterface) {
			for _, call := range callers {
				assertCode(t, codes.PermissionDenied, call(ctx, cc))
				for creds, want := range map[token]codes.Code{
					{}:                           codes.OK,
					{secure: true}:               codes.Unauthenticated,
					{err: errors.New("expired")}: codes.Internal,
					{err: status.Error(codes.Unavailable, "")}: codes.Unavailable,
					{err: status.Error(codes.NotFound, "")}:    codes.Internal,
				} {
					assertCode(t, want, call(ctx, cc, grpc.PerRPCCredentials(creds)))
				}
			}
		})
	})
}

type jsonCodec struct{}

func (jsonCodec) Name() string                  { return "json" }
func (jsonCodec) Marshal(v any) ([]byte, error) { return protojson.Marshal(v.(proto.Message)) }
func (jsonCodec) Unmarshal(b []byte, v any) error {
	return protojson.Unmarshal(b, v.(proto.Message))
}

func init() { encoding.RegisterCodec(jsonCodec{}) }

func TestCodecs(t *testing.T) {
	both(t, func(t *testing.T, run setting) {
		run(t, defaults, interop.NewTestServer(), func(ctx context.Context, cc grpc.ClientConnInterface) {
			for _, option := range []grpc.CallOption{grpc.CallContentSubtype("JSON"), grpc.ForceCodec(jsonCodec{}), grpc.ForceCodecV2(encoding.GetCodecV2("proto"))} {
				assert.NotPanics(t, func() {
					interop.DoLargeUnaryCall(ctx, pb.NewTestServiceClient(cc), option)
					interop.DoPingPong(ctx, pb.NewTestServiceClient(cc), option)
				})
			}
			assertCode(t, codes.Internal, callUnary(ctx, cc, grpc.CallContentSubtype("none")))
			assertCode(t, codes.ResourceExhausted, callUnary(ctx, cc, grpc.CallContentSubtype("json"), grpc.MaxCallRecvMsgSize(5)))
		})
	})
}

func TestOnFinish(t *testing.T) {
	both(t, func(t *testing.T, run setting) {
		run(t, defaults, handling(requireToken), func(ctx context.Context, cc grpc.ClientConnInterface) {
			for _, call := range callers {
				finished := make(chan error, 4)
				onFinish := grpc.OnFinish(func(err error) { finished <- err })
				assert.NoError(t, call(ctx, cc, onFinish, grpc.PerRPCCredentials(token{})))
				assert.NoError(t, receive(t, finished))
				assert.Error(t, call(ctx, cc, onFinish))
				assertCode(t, codes.PermissionDenied, receive(t, finished))
				assert.Empty(t, finished)
			}
		})
	})
}

// With OnFinish, another goroutine may end a cancelled stream, while RecvMsg returns on this one.
func TestResultsAreSetBeforeACancelledStreamEnds(t *testing.T) {
	server := service{duplex: func(stream duplex) error { <-stream.Context().Done(); return nil }}
	both(t, func(t *testing.T, run setting) {
		run(t, defaults, server, func(ctx context.Context, cc grpc.ClientConnInterface) {
			ctx, cancel := context.WithCancel(ctx)
			var target peer.Peer
			finished := make(chan error, 1)
			stream := openDuplex(ctx, t, cc, grpc.Peer(&target), grpc.OnFinish(func(err error) { finished <- err }))
			cancel()
			for len(finished) == 0 { // a receive would hide a race from the detector
				runtime.Gosched()
			}
			_, err := stream.Recv()
			assert.NotNil(t, target.Addr)
			assertCode(t, codes.Canceled, err)
			assertCode(t, codes.Canceled, receive(t, finished))
		})
	})
}

// Messages are compared only at the end, so one that shared a pooled buffer would show.
func TestConcurrentCallsKeepTheirMessages(t *testing.T) {
	server := service{
		unary: func(_ context.Context, r *pb.SimpleRequest) (*pb.SimpleResponse, error) {
			return &pb.SimpleResponse{Payload: r.Payload}, nil
		},
		duplex: func(stream duplex) error {
			for r, err := stream.Recv(); err == nil; r, err = stream.Recv() {
				if err := stream.Send(&response{Payload: r.Payload}); err != nil {
					return err
				}
			}
			return nil
		},
	}
	both(t, func(t *testing.T, run setting) {
		run(t, defaults, server, func(ctx context.Context, cc grpc.ClientConnInterface) {
			var wg sync.WaitGroup
			for caller := range 8 {
				stream := openDuplex(ctx, t, cc)
				wg.Go(func() {
					var want, got [][]byte
					for i := range 18 {
						sent := &pb.Payload{Body: bytes.Repeat([]byte{byte(18*caller + i)}, 1<<i)}
						reply, err := pb.NewTestServiceClient(cc).UnaryCall(ctx, &pb.SimpleRequest{Payload: sent})
						assert.NoError(t, errors.Join(err, stream.Send(&request{Payload: sent})))
						echo, err := stream.Recv()
						assert.NoError(t, err)
						want, got = append(want, sent.Body, sent.Body), append(got, reply.GetPayload().GetBody(), echo.GetPayload().GetBody())
					}
					assert.NoError(t, stream.CloseSend())
					assert.Equal(t, io.EOF, stream.RecvMsg(&response{}))
					assert.True(t, assert.ObjectsAreEqual(want, got))
				})
			}
			wg.Wait()
		})
	})
}
