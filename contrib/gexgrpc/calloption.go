package gexgrpc

import (
	"context"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/activemsg/activemsg/gex"
)

// settings is what a call's options come to.
type settings struct {
	maxRecv, maxSend int
	codec            codec
	reports          bool // some option wants a result: see report
	watched          bool // some option is OnFinish
}

// prepare applies a call's options to s, and returns the context for gex, which carries the
// call's metadata. It ignores the options that concern HTTP/2, compression or balancing.
func (c *conn) prepare(ctx context.Context, name string, options []grpc.CallOption, s *settings) (context.Context, error) {
	*s = settings{maxRecv: defaultMaxRecv, maxSend: defaultMaxSend}
	var (
		creds   credentials.PerRPCCredentials
		subtype string
	)
	for _, option := range options {
		switch o := option.(type) {
		case grpc.MaxRecvMsgSizeCallOption:
			s.maxRecv = o.MaxRecvMsgSize
		case grpc.MaxSendMsgSizeCallOption:
			s.maxSend = o.MaxSendMsgSize
		case grpc.PerRPCCredsCallOption:
			creds = o.Creds
		case grpc.ContentSubtypeCallOption:
			subtype = o.ContentSubtype
		case grpc.ForceCodecCallOption:
			s.codec = codec{v1: o.Codec}
		case grpc.ForceCodecV2CallOption:
			s.codec = codec{v2: o.CodecV2}
		case grpc.HeaderCallOption, grpc.TrailerCallOption, grpc.PeerCallOption:
			s.reports = true
		case grpc.OnFinishCallOption:
			s.watched = true
		}
	}
	if forced := s.codec.name(); subtype == "" {
		subtype = forced
	} else if forced == "" {
		var known bool
		if s.codec, known = codecNamed(subtype); !known {
			return nil, status.Errorf(codes.Internal, "gexgrpc: no codec is registered for the content-subtype %q", subtype)
		}
	}

	var md metadata.MD
	if creds != nil {
		if err := c.addCredentials(ctx, name, creds, &md); err != nil {
			return nil, err
		}
	}
	if given, ok := metadata.FromOutgoingContext(ctx); ok {
		if err := merge(&md, given); err != nil {
			return nil, err
		}
	}
	if md != nil {
		ctx = gex.WithMetadata(ctx, gex.Metadata(md))
	}
	if subtype != "" {
		ctx = gex.WithMetadata(ctx, gex.Metadata{contentTypeKey: {contentTypePrefix + subtype}})
	}
	return ctx, nil
}

func (c *conn) addCredentials(ctx context.Context, name string, creds credentials.PerRPCCredentials, md *metadata.MD) error {
	if creds.RequireTransportSecurity() && !c.node.cfg.SecureTransport {
		return status.Error(codes.Unauthenticated, "gexgrpc: the credentials require transport security: if the job has it, set Config.SecureTransport")
	}
	ctx = credentials.NewContextWithRequestInfo(ctx, credentials.RequestInfo{Method: name, AuthInfo: c.node.auth})
	service := name[:max(0, strings.LastIndexByte(name, '/'))]
	pairs, err := creds.GetRequestMetadata(ctx, "https://"+Addr{c.rank}.String()+service)
	if err == nil {
		return merge(md, metadata.New(pairs))
	}
	if s, ok := status.FromError(err); ok && !onlyForServices(s.Code()) {
		return err
	}
	return status.Errorf(codes.Internal, "gexgrpc: the credentials failed: %v", err)
}

// onlyForServices says whether gRPC promises that a code comes from the service itself.
func onlyForServices(code codes.Code) bool {
	switch code {
	case codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.FailedPrecondition, codes.Aborted, codes.OutOfRange, codes.DataLoss:
		return true
	}
	return false
}

// report gives the results of a call that has ended to the options that want them.
func (c *conn) report(options []grpc.CallOption, header, trailer metadata.MD) {
	for _, option := range options {
		switch o := option.(type) {
		case grpc.HeaderCallOption:
			*o.HeaderAddr = copyOrNil(header)
		case grpc.TrailerCallOption:
			*o.TrailerAddr = trailer.Copy()
		case grpc.PeerCallOption:
			*o.PeerAddr = c.node.peer(c.rank)
		}
	}
}

// notify runs the OnFinish options of a call that has ended.
func notify(options []grpc.CallOption, err error) {
	for _, option := range options {
		if o, ok := option.(grpc.OnFinishCallOption); ok {
			o.OnFinish(err)
		}
	}
}

// copyOrNil keeps the difference between an empty header and none.
func copyOrNil(md metadata.MD) metadata.MD {
	if md == nil {
		return nil
	}
	return md.Copy()
}
