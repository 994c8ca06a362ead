# Needs Go 1.21 or later.
average.wasm: go.mod $(wildcard *.go)
	GOOS=wasip1 GOARCH=wasm go build -trimpath -buildvcs=false -o $@ .
