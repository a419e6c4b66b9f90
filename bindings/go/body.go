package penstock

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
)

const (
	pieceBytes     = 32 << 10
	memoryMaxBytes = 1 << 20
)

var errBodyIsGone = errors.New("a rule needs the request's body, which has been read already")

// A spool keeps a request's body for the handler: in memory, or in a file without a name once it is
// large.
type spool struct {
	memory []byte
	file   *os.File
	size   int64
}

func (s *spool) add(piece []byte) (err error) {
	s.memory, s.size = append(s.memory, piece...), s.size+int64(len(piece))
	if s.size <= memoryMaxBytes {
		return nil
	}
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "penstock-"); err != nil {
			return err
		}
		_ = os.Remove(s.file.Name())
	}
	_, err = s.file.Write(s.memory)
	s.memory = s.memory[:0]
	return err
}

func (s *spool) section(start, end int64) io.Reader {
	if s.file != nil {
		return io.NewSectionReader(s.file, start, end-start)
	}
	return bytes.NewReader(s.memory[start:end])
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}

func isParsed(request *http.Request) bool {
	return len(request.PostForm) > 0
}

// readBody shows the body to the rules, or else the form that has been parsed from it.
func (p *pass) readBody(request *http.Request, body *spool) error {
	if isParsed(request) {
		p.transaction.addBody([]byte(request.PostForm.Encode()))
		return nil
	}
	piece := make([]byte, pieceBytes)
	for request.Body != nil {
		size, err := request.Body.Read(piece)
		if err := body.add(piece[:size]); err != nil {
			return err
		}
		if !p.transaction.addBody(piece[:size]) {
			return nil
		}
		if err == io.EOF || errors.Is(err, http.ErrBodyReadAfterClose) {
			break
		} else if err != nil {
			return err
		}
	}
	if body.size < request.ContentLength || (body.size == 0 && len(request.TransferEncoding) > 0) {
		return errBodyIsGone
	}
	return nil
}

func statusForReading(err error) int {
	var tooLarge *http.MaxBytesError
	var ofFile *os.PathError
	switch {
	case errors.As(err, &tooLarge):
		return http.StatusRequestEntityTooLarge
	case errors.As(err, &ofFile):
		return http.StatusServiceUnavailable
	}
	return http.StatusBadRequest
}

// handOver gives the handler's own copy of the request its body.
func (p *pass) handOver(request *http.Request, body *spool, answer *answer) {
	offset, text := answer.editOffset, answer.editText
	if body.size > 0 {
		request.Body = io.NopCloser(io.MultiReader(body.section(0, offset), strings.NewReader(text),
			body.section(offset+answer.editSize, body.size)))
	}
	if !answer.isMeasured {
		return
	}
	p.measured, p.mayShorten = p.passResponse, text != ""
	request.Header = request.Header.Clone()
	request.Header.Set("Accept-Encoding", "identity")
	if request.ContentLength > 0 {
		request.ContentLength = body.size - answer.editSize + int64(len(text))
		request.Header.Set("Content-Length", strconv.FormatInt(request.ContentLength, 10))
	}
}

// passResponse gives the bytes to send in place of these.
func (p *pass) passResponse(piece []byte, isLast bool) []byte {
	p.lock.Lock()
	defer p.lock.Unlock()
	return p.transaction.passResponse(piece, isLast)
}
