//go:build go1.21

package penstock_test

import (
	"errors"
	"io"
	"net/http"
	"testing"
	"time"
)

func TestAResponseControllerReachesTheServersWriter(t *testing.T) {
	result := make(chan error, 1)
	url := serveBehindUnwrap(t, func(writer http.ResponseWriter, request *http.Request) {
		controller, deadline := http.NewResponseController(writer), time.Now().Add(time.Minute)
		err := errors.Join(controller.SetReadDeadline(deadline), controller.SetWriteDeadline(deadline),
			controller.EnableFullDuplex())
		if request.URL.Path == "/flush" {
			result <- errors.Join(err, controller.Flush())
			<-request.Context().Done()
			return
		}
		connection, _, err := controller.Hijack()
		if result <- err; err == nil {
			defer connection.Close()
			io.WriteString(connection, "HTTP/1.1 200 OK\r\n\r\n")
		}
	})
	client := http.Client{Timeout: 10 * time.Second}
	for _, path := range []string{"/flush", "/hijack"} {
		response, err := client.Get(url + path)
		fails(t, errors.Join(err, <-result), nil)
		response.Body.Close()
	}
}
