run 'go build'
