package penstock

// #include "bridge.h"
import "C"

import "io"

// Under `limit: auto`, a request has its slot until the response's header, except while the handler
// waits for its body. The library ignores these calls once the transaction is nil.

func (p *pass) reportStatus(status int) {
	p.lock.Lock()
	defer p.lock.Unlock()
	C.penstock_transaction_report_status(p.transaction, C.uint(status))
}

func (p *pass) reportUpload(isUnderWay bool) {
	p.lock.Lock()
	defer p.lock.Unlock()
	C.penstock_transaction_report_upload(p.transaction, C.bool(isUnderWay))
}

// undoOuter gives back what a request that is shed has spent on its way here.
func (p *pass) undoOuter() {
	for outer := p.outer; outer != nil; outer = outer.outer {
		outer.lock.Lock()
		C.penstock_transaction_undo(outer.transaction)
		outer.lock.Unlock()
	}
}

// An upload is a request's body, which reports the time that the handler waits for it.
type upload struct {
	body io.ReadCloser
	pass *pass
}

func (u upload) Read(bytes []byte) (int, error) {
	u.pass.reportUpload(true)
	defer u.pass.reportUpload(false)
	return u.body.Read(bytes)
}

// Close can wait too, because net/http then reads some of what is left.
func (u upload) Close() error {
	u.pass.reportUpload(true)
	defer u.pass.reportUpload(false)
	return u.body.Close()
}
