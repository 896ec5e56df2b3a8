// A service that keeps the body of each PUT in a file, and answers a GET from a child process.
package main

import (
	"io"
	"net/http"
	"os"
	"os/exec"
)

func main() {
	if len(os.Args) > 1 {
		note, _ := os.ReadFile(os.Args[1])
		os.Stdout.Write(note)
		return
	}
	http.ListenAndServe(":8080", http.HandlerFunc(func(answer http.ResponseWriter, request *http.Request) {
		name := "." + request.URL.Path
		if request.Method == http.MethodPut {
			file, _ := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
			io.Copy(file, request.Body)
			if file.Sync() != nil {
				answer.WriteHeader(http.StatusInsufficientStorage)
			}
			file.Close()
			return
		}
		child := exec.Command(os.Args[0], name)
		child.Stdout = answer
		child.Run()
	}))
}
