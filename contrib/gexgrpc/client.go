package gexgrpc

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

var (
	errNoResponse    = status.Error(codes.Internal, "gexgrpc: cardinality violation: the method gives one response, and gave none")
	errManyResponses = status.Error(codes.Internal, "gexgrpc: cardinality violation: the method gives one response, and gave more")
)

// conn implements grpc.ClientConnInterface for one rank. It does not change.
type conn struct {
	node     *Node
	rank     int
	defaults []grpc.CallOption

	invoker  grpc.UnaryInvoker // with the interceptors, as is streamer
	streamer grpc.Streamer
	named    *grpc.ClientConn // for interceptors, if there are any
}

// Conn returns a connection to a rank, this one included, for the generated client
// constructors. Its calls take the given options before their own, as with
// grpc.WithDefaultCallOptions. It holds nothing that needs closing.
func (n *Node) Conn(rank int, defaults ...grpc.CallOption) grpc.ClientConnInterface {
	c := &conn{node: n, rank: rank, defaults: slices.Clone(defaults)}
	c.invoker = chainUnaryClient(n.cfg.UnaryClientInterceptors, c.invoke)
	c.streamer = chainStreamClient(n.cfg.StreamClientInterceptors, c.newStream)
	if len(n.cfg.UnaryClientInterceptors)+len(n.cfg.StreamClientInterceptors) > 0 {
		c.named = closedConn(Addr{rank})
	}
	return c
}

// closedConn returns a ClientConn that never connects. Interceptors often ask theirs for its
// Target, and would panic on nil.
func closedConn(addr Addr) *grpc.ClientConn {
	cc, err := grpc.NewClient("passthrough:///"+addr.String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err == nil { // it is, with these arguments
		_ = cc.Close()
	}
	return cc
}

func (c *conn) Invoke(ctx context.Context, name string, request, response any, options ...grpc.CallOption) error {
	return c.invoker(ctx, name, request, response, c.named, c.withDefaults(options)...)
}

func (c *conn) NewStream(ctx context.Context, desc *grpc.StreamDesc, name string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return c.streamer(ctx, desc, c.named, name, c.withDefaults(options)...)
}

func (c *conn) withDefaults(options []grpc.CallOption) []grpc.CallOption {
	if len(c.defaults) == 0 {
		return options
	}
	return slices.Concat(c.defaults, options)
}

func (c *conn) invoke(ctx context.Context, name string, request, response any, _ *grpc.ClientConn, options ...grpc.CallOption) error {
	var (
		s settings
		f frame
	)
	ctx, err := c.prepare(ctx, name, options, &s)
	if err == nil {
		err = c.roundTrip(ctx, name, request, response, &s, &f)
	}
	if s.reports {
		if f.header == nil && f.has(hasMessage) {
			f.header = metadata.MD{}
		}
		c.report(options, f.header, f.trailer)
	}
	if s.watched {
		notify(options, err)
	}
	return err
}

// roundTrip makes a unary call, and leaves the reply's frame in f, whose message is then stale.
func (c *conn) roundTrip(ctx context.Context, name string, request, response any, s *settings, f *frame) (err error) {
	out, in := getBuffer(), getBuffer()
	defer out.free()
	defer in.free()
	if out.bytes, err = s.codec.encode(out.bytes, request, s.maxSend); err != nil {
		return err
	}
	for {
		m, err := c.node.method(name, false)
		if err != nil {
			return err
		}
		if _, in.bytes, err = m.unary.CallAppend(ctx, c.rank, struct{}{}, out.bytes, in.bytes[:0]); err == nil {
			m.confirm()
			break
		}
		if !m.gaveWay(err) {
			return fromGex(err)
		}
	}
	switch *f, err = parseFrame(in.bytes); {
	case err != nil:
		return err
	case f.status.Code() != codes.OK:
		return f.status.Err()
	case !f.has(hasMessage):
		return errNoResponse
	}
	return s.codec.decode(f.message, response, s.maxRecv)
}
