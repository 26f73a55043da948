package xmit

import "github.com/activemsg/activemsg/internal/transport"

// Mailbox returns that of the peer's ring. It returns nil if there is no ring, if
// its bytes need a checksum, or if it is being written just now.
func (p *Peer) Mailbox() *transport.Mailbox {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.direct == nil {
		return nil
	}
	return p.direct.Mailbox()
}
