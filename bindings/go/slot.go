package penstock

import "io"

// Under `limit: auto`, a request has its slot until the response's header, except while the handler
// waits for its body.

func (p *pass) reportStatus(status int) {
	p.lock.Lock()
	defer p.lock.Unlock()
	p.transaction.reportStatus(status)
}

func (p *pass) reportUpload(isUnderWay bool) {
	p.lock.Lock()
	defer p.lock.Unlock()
	p.transaction.reportUpload(isUnderWay)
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
