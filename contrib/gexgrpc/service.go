package gexgrpc

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"google.golang.org/grpc"

	"github.com/activemsg/activemsg/gex"
)

// RegisterService implements grpc.ServiceRegistrar, for the generated Register functions. It
// may also be called after Join; a call that comes before it fails with Unimplemented.
//
// It panics, and registers nothing, if the service is registered already, if impl does not
// implement it, or if a method's full name has more than 255 bytes.
func (n *Node) RegisterService(desc *grpc.ServiceDesc, impl any) {
	info := grpc.ServiceInfo{Metadata: desc.Metadata}
	for _, d := range desc.Methods {
		info.Methods = append(info.Methods, grpc.MethodInfo{Name: d.MethodName})
	}
	for _, d := range desc.Streams {
		info.Methods = append(info.Methods, grpc.MethodInfo{Name: d.StreamName, IsClientStream: d.ClientStreams, IsServerStream: d.ServerStreams})
	}
	prefix := "/" + desc.ServiceName + "/"

	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.checkServiceLocked(desc, impl, prefix, info.Methods); err != nil {
		panic(fmt.Errorf("gexgrpc: RegisterService %q: %w: %w", desc.ServiceName, gex.ErrInvalid, err))
	}
	n.services[desc.ServiceName] = info
	var audience gex.HandlerOption
	if n.cfg.ForClients {
		audience = gex.ForClients()
	}
	serve := func(name string) *method {
		n.retireLocked(name)
		m := new(method)
		m.confirm()
		n.methods[name] = m
		return m
	}
	for _, d := range desc.Methods {
		name := prefix + d.MethodName
		serve(name).unary = gex.HandleCall(n.rt, name, n.unaryHandler(name, impl, d.Handler), gex.Concurrent(), gex.Cancellable(), audience)
	}
	for _, d := range desc.Streams {
		name := prefix + d.StreamName
		serve(name).stream = gex.HandleStream(n.rt, name, n.streamHandler(name, impl, d), audience)
	}
}

func (n *Node) checkServiceLocked(desc *grpc.ServiceDesc, impl any, prefix string, methods []grpc.MethodInfo) error {
	if _, taken := n.services[desc.ServiceName]; taken {
		return errors.New("it is registered twice")
	}
	if impl != nil && desc.HandlerType != nil {
		if want := reflect.TypeOf(desc.HandlerType).Elem(); !reflect.TypeOf(impl).Implements(want) {
			return fmt.Errorf("%T does not implement %v", impl, want)
		}
	}
	seen := map[string]bool{}
	for _, m := range methods {
		switch {
		case !validName(prefix + m.Name):
			return fmt.Errorf("the name %q is not at most %d bytes of UTF-8", prefix+m.Name, maxName)
		case seen[m.Name]:
			return fmt.Errorf("it has two methods named %q", m.Name)
		}
		seen[m.Name] = true
	}
	return nil
}

// GetServiceInfo describes this rank's services by name, as a grpc.Server does. With it,
// reflection.Register accepts a Node.
func (n *Node) GetServiceInfo() map[string]grpc.ServiceInfo {
	n.mu.RLock()
	defer n.mu.RUnlock()
	services := maps.Clone(n.services)
	for name, info := range services {
		info.Methods = slices.Clone(info.Methods)
		services[name] = info
	}
	return services
}
